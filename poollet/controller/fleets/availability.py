"""Which of a fleet's Machines are available, and which it can spare for a drain. Pure."""

import datetime
from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from iri.keys import GUEST_READY, READY
from poollet.api import conditions
from poollet.api.compute import UNKNOWN, Machine, MachinePool
from poollet.api.fleets import FleetSpec
from poollet.api.meta import Key
from poollet.api.operations.evictions import ASKS_TO_STOP, LEAVING, Eviction, Occasion, is_leaving


class Availability:
    """Its sets hold UIDs. A Machine that is leaving is neither ready nor available."""

    def __init__(
        self,
        machines: Iterable[Machine],
        pools: Mapping[Key, MachinePool],
        min_ready_seconds: int,
        now: float,
    ) -> None:
        self.unheard_of: set[str] = set()
        self.ready: set[str] = set()
        self.available: set[str] = set()
        self.changes_in: float | None = None  # seconds until the next becomes available
        for machine in machines:
            pool = pools.get(Key("", machine.pool))  # under IronCore, only its pool tells
            if machine.status.state == UNKNOWN or (pool and pool.is_silent):
                self.unheard_of.add(machine.uid)
            elif is_serving(machine):
                self._count_ready(machine, min_ready_seconds, now)

    def _count_ready(self, machine: Machine, min_ready_seconds: int, now: float) -> None:
        self.ready.add(machine.uid)
        # Times are cut to whole seconds, so it may have been up to one later.
        wait = _ready_since(machine) + 1 + min_ready_seconds - now if min_ready_seconds else 0
        if wait > 0:
            self.changes_in = min(wait, self.changes_in or wait)
        else:
            self.available.add(machine.uid)


def is_serving(machine: Machine) -> bool:
    return machine.is_ready and machine.spec.power != "Off" and not is_leaving(machine)


def _ready_since(machine: Machine) -> float:
    reported = machine.status.conditions
    ready = conditions.find(reported, GUEST_READY) or conditions.find(reported, READY)
    then = ready.last_transition_time if ready and ready.status == "True" else None
    return datetime.datetime.fromisoformat(
        then or machine.metadata.creation_timestamp or ""
    ).timestamp()


def let_go(
    machines: Iterable[Machine], spec: FleetSpec, available: Container[str], spare: int
) -> list[Machine]:
    """Those that may stop now, with their eviction. One that is not available costs nothing."""
    leaving = []
    for machine in sorted(filter(asks_to_stop, machines), key=lambda each: each.name):
        if machine.uid in available:
            if spare <= 0:
                continue
            spare -= 1
        leaving.append(
            with_eviction(machine, spec, machine.metadata.annotations[ASKS_TO_STOP], "stop")
        )
    return leaving


def asks_to_stop(machine: Machine) -> bool:
    annotations = machine.metadata.annotations
    return ASKS_TO_STOP in annotations and LEAVING not in annotations and not machine.deleting


def with_eviction(machine: Machine, spec: FleetSpec, request: str, occasion: Occasion) -> Machine:
    eviction = Eviction(request=request, occasion=occasion, hook=spec.before_removal)
    annotations = machine.metadata.annotations | {LEAVING: str(eviction)}
    return replace(machine, metadata=replace(machine.metadata, annotations=annotations))
