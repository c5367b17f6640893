"""What the runtime measures at a scrape: its capacity, and each VM's use of the host."""

import shutil
from collections import Counter

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from iri import keys
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.tasks import in_thread
from poollet.runtime.guests.usage import Statistics, by_device
from poollet.runtime.libvirt_runtime import LibvirtRuntime
from poollet.runtime.model.ownership import is_orphaned

_VM_LABELS = ["namespace", "machine", "id"]
_DEVICE_COUNTERS = {
    "disk_read_bytes": "Bytes that a VM read from a disk.",
    "disk_written_bytes": "Bytes that a VM wrote to a disk.",
    "network_receive_bytes": "Bytes that a VM received.",
    "network_transmit_bytes": "Bytes that a VM sent.",
}


async def measure(runtime: LibvirtRuntime) -> list[Metric]:
    records = list(runtime.store.records.values())
    states = {record.id: runtime.statuses.get(record).state for record in records}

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
    return [up, orphans, vms, free, migrations, *_usage(await runtime.statistics())]


def _usage(statistics: list[Statistics]) -> list[Metric]:
    cpu = CounterMetricFamily("poollet_vm_cpu_seconds", "Host CPU time of a VM.", labels=_VM_LABELS)
    memory = GaugeMetricFamily("poollet_vm_memory_bytes", "Host memory of a VM.", labels=_VM_LABELS)
    counters = {
        name: CounterMetricFamily(f"poollet_vm_{name}", text, labels=[*_VM_LABELS, "device"])
        for name, text in _DEVICE_COUNTERS.items()
    }
    for record, figures, _ in statistics:
        who = [record.labels.get(key, "") for key in (keys.MACHINE_NAMESPACE, keys.MACHINE_NAME)]
        who.append(record.id)
        if "cpu.time" in figures:
            cpu.add_metric(who, figures["cpu.time"] / 1e9)
        if "balloon.rss" in figures:
            memory.add_metric(who, figures["balloon.rss"] * 1024)
        for name, family in counters.items():
            for device, value in by_device(figures, name).items():
                family.add_metric([*who, device], value)
    return [cpu, memory, *counters.values()]
