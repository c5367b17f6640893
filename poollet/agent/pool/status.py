"""The pool's status."""

import contextlib
import datetime
import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from iri.service import RuntimeFailure
from iri.v1alpha1 import extension_pb2 as extension
from poollet.api import conditions
from poollet.api.compute import (
    AMOUNTS,
    CLASS_PREFIX,
    DaemonEndpoint,
    DaemonEndpoints,
    Machine,
    MachinePool,
    MachinePoolStatus,
    PoolAddress,
)
from poollet.api.conditions import TrackedCondition
from poollet.api.meta import Ref
from poollet.api.quantity import whole
from poollet.api.reasons import MachineReason, PoolReason

_TIME_TO_BE_SERVED = datetime.timedelta(seconds=30)
_DISK_STEP = 0.02


class PoolCapacity(NamedTuple):
    """By class, how many machines fit on the empty host, and how many more fit now."""

    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]


def has_reservation(machine: Machine, now: datetime.datetime) -> bool:
    """Whether capacity is reserved for a Machine without a VM: not if it may wait for ever."""
    if machine.deleting:
        return False
    ready = conditions.find(machine.status.conditions, "Ready")
    if not machine.status.observed_generation or not ready:
        return True  # the agent has yet to look at it
    if ready.reason in (MachineReason.NO_ROOM, MachineReason.PENDING):
        return True  # it has all else that it needs
    # What a controller makes for a new Machine is there in a moment.
    has_own_nic = any(entry.ephemeral for entry in machine.spec.network_interfaces)
    has_own_volume = any(entry.ephemeral for entry in machine.spec.volumes)
    is_served = bool(machine.controller) or has_own_nic or has_own_volume
    made = datetime.datetime.fromisoformat(machine.metadata.creation_timestamp or now.isoformat())
    return is_served and now - made < _TIME_TO_BE_SERVED


def estimate_allocatable(
    capacity: Mapping[str, int], classes_in_use: Iterable[str]
) -> dict[str, int]:
    """For a runtime that can't tell: each machine takes its class's share of the whole host."""
    used = sum(Fraction(1, capacity[name]) for name in classes_in_use if capacity.get(name))
    return {name: max(0, math.floor(count * (1 - used))) for name, count in capacity.items()}


def amounts_of(host: extension.Host, reported: Mapping[str, str]) -> dict[str, str]:
    """The pool's annotations. That of the disk follows only a change that is worth a write."""
    cpus, memory, disk = (host.amounts[name] for name in AMOUNTS)
    amounts = {
        AMOUNTS["cpu"]: f"{cpus.used}/{cpus.total}",
        AMOUNTS["memory"]: f"{_rounded(memory.used)}/{_rounded(memory.total)}",
        AMOUNTS["disk"]: f"{_rounded(disk.used)}/{_rounded(disk.total)}",
    }
    with contextlib.suppress(KeyError, ValueError):
        used, total = map(whole, reported[AMOUNTS["disk"]].split("/"))
        if max(abs(used - disk.used), abs(total - disk.total)) < disk.total * _DISK_STEP:
            amounts[AMOUNTS["disk"]] = reported[AMOUNTS["disk"]]
    return amounts


def _rounded(size: int) -> str:
    return f"{round(size / (1 << 30), 1):g}Gi" if size >= 1 << 30 else f"{max(0, size) >> 20}Mi"


def status_of(
    pool: MachinePool,
    addresses: list[PoolAddress],
    port: int,
    counts: PoolCapacity | RuntimeFailure,
    now: str,
) -> MachinePoolStatus:
    """If the runtime has failed to report its capacity, the last figures stay."""
    old = pool.status
    healthy = isinstance(counts, PoolCapacity)
    ready = TrackedCondition(
        type="Ready",
        status=str(healthy),
        reason=PoolReason.HEARTBEAT_RECEIVED if healthy else PoolReason.RUNTIME_UNREACHABLE,
        message="the runtime answers" if healthy else str(counts),
        observed_generation=pool.metadata.generation,
    )
    before = conditions.find(old.conditions, "Ready")
    same = before and replace(before, last_update_time=None, last_transition_time=None) == ready
    ready = replace(ready, last_update_time=before.last_update_time if before and same else now)
    status = replace(
        old,
        state="Ready" if healthy else "Error",
        conditions=conditions.merged(old.conditions, [ready], now),
        addresses=addresses,
        daemon_endpoints=DaemonEndpoints(machinepoollet_endpoint=DaemonEndpoint(port=port)),
    )
    if isinstance(counts, RuntimeFailure):
        return status
    offered = sorted(name for name, count in counts.capacity.items() if count > 0)
    return replace(
        status,
        available_machine_classes=[Ref(name=name) for name in offered],
        capacity=_counts(old.capacity, {name: counts.capacity[name] for name in offered}),
        allocatable=_counts(old.allocatable, {name: counts.allocatable[name] for name in offered}),
    )


def _counts(old: Mapping[str, str | int], new: Mapping[str, int]) -> dict[str, str | int]:
    """An equal count keeps its spelling: IronCore's API server turns 1000 into 1k."""
    counts = {CLASS_PREFIX + name: count for name, count in new.items()}
    return {
        key: old[key] if key in old and whole(old[key]) == count else str(count)
        for key, count in counts.items()
    }
