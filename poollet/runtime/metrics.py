"""What the runtime measures at a scrape: its capacity, and each VM's use of the host."""

import asyncio
import contextlib
import shutil
from collections import Counter
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from iri import keys
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Transient
from poollet.base.tasks import in_thread
from poollet.runtime.libvirt_runtime import LibvirtRuntime
from poollet.runtime.model.ownership import is_orphaned
from poollet.runtime.model.record import Record

_AT_A_TIME = 4
_VM_LABELS = ["namespace", "machine", "id"]
_DEVICE_COUNTERS = {
    ("block", "rd.bytes"): ("disk_read_bytes", "Bytes that a VM read from a disk."),
    ("block", "wr.bytes"): ("disk_written_bytes", "Bytes that a VM wrote to a disk."),
    ("net", "rx.bytes"): ("network_receive_bytes", "Bytes that a VM received."),
    ("net", "tx.bytes"): ("network_transmit_bytes", "Bytes that a VM sent."),
}


async def measure(runtime: LibvirtRuntime) -> list[Metric]:
    records = list(runtime.store.records.values())
    states = {record.id: runtime.statuses.get(record).state for record in records}
    running = [record for record in records if states[record.id] == iri.MACHINE_RUNNING]

    up = GaugeMetricFamily("poollet_libvirt_up", "Whether libvirt answers.")
    up.add_metric([], not runtime.hypervisor.why_away)
    orphans = GaugeMetricFamily("poollet_orphans", "VMs whose Machine is missing from the API.")
    orphans.add_metric([], sum(is_orphaned(record.ownership) for record in records))
    vms = GaugeMetricFamily("poollet_vms", "VMs by state.", labels=["state"])
    counts = Counter(states.values())
    for name, state in iri.MachineState.items():
        vms.add_metric([name.removeprefix("MACHINE_").lower()], counts[state])  # type: ignore[index]
    usage = await in_thread(shutil.disk_usage, runtime.options.state_dir)
    free = GaugeMetricFamily("poollet_state_free_bytes", "Free space for disks and images.")
    free.add_metric([], usage.free)
    migrations = GaugeMetricFamily(
        "poollet_migrating_vms", "VMs that come or go.", labels=["stage"]
    )
    for stage, count in Counter(
        record.migration.stage for record in records if record.migration
    ).items():
        migrations.add_metric([stage], count)
    return [up, orphans, vms, free, migrations, *_usage(await _statistics(runtime, running))]


async def _statistics(
    runtime: LibvirtRuntime, records: list[Record]
) -> list[tuple[Record, dict[str, Any]]]:
    """A guest that is slow to answer is left out, so that it can't stall the scrape."""
    found = []
    turn = asyncio.Semaphore(_AT_A_TIME)

    async def ask(record: Record) -> None:
        async with turn:
            with contextlib.suppress(Transient):
                found.append((record, await runtime.hypervisor.guest(record.id).statistics()))

    await asyncio.gather(*map(ask, records))
    return found


def _usage(statistics: list[tuple[Record, dict[str, Any]]]) -> list[Metric]:
    cpu = CounterMetricFamily("poollet_vm_cpu_seconds", "Host CPU time of a VM.", labels=_VM_LABELS)
    memory = GaugeMetricFamily("poollet_vm_memory_bytes", "Host memory of a VM.", labels=_VM_LABELS)
    counters = {
        key: CounterMetricFamily(f"poollet_vm_{name}", text, labels=[*_VM_LABELS, "device"])
        for key, (name, text) in _DEVICE_COUNTERS.items()
    }
    for record, figures in statistics:
        who = [record.labels.get(key, "") for key in (keys.MACHINE_NAMESPACE, keys.MACHINE_NAME)]
        who.append(record.id)
        if "cpu.time" in figures:
            cpu.add_metric(who, figures["cpu.time"] / 1e9)
        if "balloon.rss" in figures:
            memory.add_metric(who, figures["balloon.rss"] * 1024)
        for (group, figure), family in counters.items():
            for index in range(figures.get(f"{group}.count", 0)):
                device, value = (figures.get(f"{group}.{index}.{k}") for k in ("name", figure))
                if device and value is not None:
                    family.add_metric([*who, device], value)
    return [cpu, memory, *counters.values()]
