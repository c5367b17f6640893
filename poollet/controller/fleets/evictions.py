"""Lets Machines leave for a drain, as far as their fleet can spare them. Pure."""

from collections.abc import Container, Iterable

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.evictions import ASKS_TO_STOP, LEAVING, Eviction, Occasion
from poollet.api.fleets import FleetSpec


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
