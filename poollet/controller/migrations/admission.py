"""Whether a migration may start, and to which pool. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from poollet.api import conditions
from poollet.api.compute import Machine, MachineClass, MachinePool
from poollet.api.meta import Key
from poollet.api.migrations import MachineMigration
from poollet.api.networking import Network
from poollet.api.reasons import MigrationReason
from poollet.base.spelling import nearest
from poollet.controller.scheduling.placement import NoPoolFits
from poollet.controller.scheduling.relocation import most_migrations, relocate
from poollet.controller.scheduling.spreading import Crowd


class NotNow(NamedTuple):
    why: str


class Never(NamedTuple):
    why: str


class View(NamedTuple):
    machines: Mapping[Key, Machine]
    pools: Mapping[Key, MachinePool]
    classes: Mapping[Key, MachineClass]
    under_way: Sequence[MachineMigration]
    crowd: Crowd | None = None
    networks: Sequence[Network] = ()  # the Machine's


def target_for(migration: MachineMigration, machine: Machine, view: View) -> str | NotNow | Never:
    if why := _why_never(migration, machine, view):
        return Never(why)
    for other in view.under_way:
        if other.status.machine_uid == machine.uid:
            return NotNow(f"{machine.name} is being moved by migration {other.name}")
    busy = _busy_pools(view)
    if machine.pool in busy:
        return NotNow(f"it waits for other migrations of pool {machine.pool}")
    candidates = _candidates(migration, view)
    on_their_way = [
        (view.machines[other.machine_key], other.status.target_pool)
        for other in view.under_way
        if other.machine_key in view.machines
    ]
    idle = [pool for pool in candidates if pool.name not in busy]
    choice = relocate(machine, idle, view.classes, on_their_way, (), view.crowd, view.networks)
    if not isinstance(choice, NoPoolFits):
        return choice
    once_others_are_over = relocate(
        machine, candidates, view.classes, (), (), view.crowd, view.networks
    )
    if isinstance(once_others_are_over, NoPoolFits):
        return Never(f"no pool can take {machine.name}: {once_others_are_over.why}")
    return NotNow(f"it waits for other migrations of pool {once_others_are_over}")


def _why_never(migration: MachineMigration, machine: Machine, view: View) -> str:
    source = view.pools.get(Key("", machine.pool))
    if machine.deleting:
        return f"{machine.name} is being deleted"
    if migration.spec.from_pool not in ("", machine.pool):
        return f"{machine.name} is not in pool {migration.spec.from_pool}"
    if not machine.status.machine_id:
        return f"{machine.name} has no VM yet"
    if not source or not conditions.is_true(source.status.conditions, "Ready"):
        return f"its pool {machine.pool} is not Ready; if that host is off, fence it"
    if not most_migrations(source):
        return f"the runtime of pool {machine.pool} can't migrate: upgrade it to this poollet"
    if wanted := migration.spec.machine_pool_ref:
        if wanted.name == machine.pool:
            return f"{machine.name} is in pool {machine.pool} already"
        if wanted.name in migration.spec.avoided_pools:
            return f"pool {wanted.name} is both asked for and avoided"
        if Key("", wanted.name) not in view.pools:
            hint = nearest(wanted.name, (key.name for key in view.pools))
            return f"there is no MachinePool {wanted.name}{hint}"
    return ""


def _candidates(migration: MachineMigration, view: View) -> list[MachinePool]:
    spec = migration.spec
    pools = [pool for pool in view.pools.values() if pool.name not in spec.avoided_pools]
    if spec.machine_pool_ref:
        return [pool for pool in pools if pool.name == spec.machine_pool_ref.name]
    return pools


def _busy_pools(view: View) -> set[str]:
    """A migration that waits for a silent host carries nothing, and holds up no other."""
    counts: Counter[str] = Counter()
    for each in view.under_way:
        ready = conditions.find(each.status.conditions, "Ready")
        if not (ready and ready.reason == MigrationReason.HOST_SILENT):
            counts.update([each.status.source_pool, each.status.target_pool])
    return {
        name
        for name, count in counts.items()
        if count >= most_migrations(view.pools.get(Key("", name)))
    }
