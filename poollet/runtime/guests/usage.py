"""What VMs use of the host, as libvirt counts it."""

import contextlib
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.base.tasks import several_at_once
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.record import Record

_AT_A_TIME = 4
_DEVICE_COUNTERS = {
    "disk_read_bytes": ("block", "rd.bytes"),
    "disk_written_bytes": ("block", "wr.bytes"),
    "network_receive_bytes": ("net", "rx.bytes"),
    "network_transmit_bytes": ("net", "tx.bytes"),
}


class Statistics(NamedTuple):
    """One VM's figures, under libvirt's names."""

    record: Record
    figures: dict[str, Any]
    measured_at: int


async def statistics_of(hypervisor: Hypervisor, records: Iterable[Record]) -> list[Statistics]:
    """A guest that is slow to answer is left out, so that it can't hold up the others."""

    async def ask(record: Record) -> Statistics | None:
        with contextlib.suppress(Transient):
            figures = await hypervisor.guest(record.id).statistics()
            return Statistics(record, figures, time.monotonic_ns())
        return None

    return list(filter(None, await several_at_once(map(ask, records), _AT_A_TIME)))


def by_device(figures: dict[str, Any], counter: str) -> dict[str, int]:
    group, figure = _DEVICE_COUNTERS[counter]
    devices = (f"{group}.{index}" for index in range(figures.get(f"{group}.count", 0)))
    return {
        figures[f"{each}.name"]: figures[f"{each}.{figure}"]
        for each in devices
        if {f"{each}.name", f"{each}.{figure}"} <= figures.keys()
    }


def usage_of(statistics: Statistics) -> extension.Usage:
    record, figures, measured_at = statistics
    return extension.Usage(
        labels=record.labels,
        measured_at=measured_at,
        cpu_nanoseconds=figures.get("cpu.time", 0),
        memory_bytes=figures.get("balloon.rss", 0) * 1024,
        **{name: sum(by_device(figures, name).values()) for name in _DEVICE_COUNTERS},
    )
