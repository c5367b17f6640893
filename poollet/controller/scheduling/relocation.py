"""Which other pool a Machine that has one can go to. Pure."""

from collections.abc import Iterable, Mapping, Sequence

from poollet.api.compute import Machine, MachineClass, MachinePool
from poollet.api.meta import Key
from poollet.api.migrations import MAX_MIGRATIONS
from poollet.api.networking import Network
from poollet.controller.scheduling.placement import Ledger, NoPoolFits, place, resources_of
from poollet.controller.scheduling.spreading import Crowd


def most_migrations(pool: MachinePool | None) -> int:
    """0 for one whose runtime can't migrate, nor take over from a fenced host."""
    said = pool.metadata.annotations.get(MAX_MIGRATIONS, "") if pool else ""
    return int(said) if said.isdecimal() and len(said) < 9 else 0


def relocate(
    machine: Machine,
    pools: Iterable[MachinePool],
    classes: Mapping[Key, MachineClass],
    on_their_way: Iterable[tuple[Machine, str]],
    images: Sequence[str] = (),
    crowd: Crowd | None = None,
    networks: Sequence[Network] = (),
) -> str | NoPoolFits:
    """`on_their_way` are other Machines, each with a pool whose status may not count it yet."""

    def resources(of: Machine) -> Mapping[str, int]:
        return resources_of(classes.get(Key("", of.spec.machine_class_ref.name)))

    able = [pool for pool in pools if pool.name != machine.pool and most_migrations(pool)]
    if not able:
        return NoPoolFits("there is no other pool whose poollet can take it")
    ledgers = {pool.name: Ledger(pool, pool) for pool in able}
    for other, pool_name in on_their_way:
        if pool_name in ledgers:
            ledgers[pool_name].count(other.uid, resources(other))
    placement = place(machine, resources(machine), ledgers.values(), images, crowd, networks)
    return placement if isinstance(placement, NoPoolFits) else placement.pool.name
