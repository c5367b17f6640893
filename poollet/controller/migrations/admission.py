"""Whether a migration may start, and to which pool. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.operations.migrations import MachineMigration
from poollet.api.operations.restores import MachineRestore
from poollet.api.reasons import MigrationReason
from poollet.base.text import nearest
from poollet.controller.framework.capacity import Ledger
from poollet.controller.scheduling.placement import Needs, NoPoolFits, relocate


class NotNow(NamedTuple):
    """The migration must wait."""

    why: str


class Never(NamedTuple):
    """The migration is refused."""

    why: str


class View(NamedTuple):
    """What admission goes by."""

    ledgers: Mapping[str, Ledger]
    under_way: Sequence[MachineMigration]
    needs: Needs  # the Machine's
    restores: Sequence[MachineRestore] = ()  # its open ones


def target_for(migration: MachineMigration, machine: Machine, view: View) -> str | NotNow | Never:
    if why := _why_never(migration, machine, view):
        return Never(why)
    for other in view.under_way:
        if other.status.machine_uid == machine.uid:
            return NotNow(f"{machine.name} is being moved by migration {other.name}")
    for restore in view.restores:
        return NotNow(f"it waits for {restore}")
    busy = _busy_pools(view)
    if machine.pool in busy:
        return NotNow(f"it waits for other migrations of pool {machine.pool}")
    candidates = _candidates(migration, view)
    needs = view.needs._replace(images=())  # they come along
    choice = relocate(machine, needs, (each for each in candidates if each.pool.name not in busy))
    if not isinstance(choice, NoPoolFits):
        return choice
    as_reported = (Ledger(each.pool, each.pool) for each in candidates)
    once_others_are_over = relocate(machine, needs, as_reported)
    if isinstance(once_others_are_over, NoPoolFits):
        return Never(f"no pool can take {machine.name}: {once_others_are_over.why}")
    return NotNow(f"it waits for other migrations of pool {once_others_are_over}")


def _why_never(migration: MachineMigration, machine: Machine, view: View) -> str:
    source = view.ledgers[machine.pool].pool if machine.pool in view.ledgers else None
    if machine.deleting:
        return f"{machine.name} is being deleted"
    if migration.spec.from_pool not in ("", machine.pool):
        return f"{machine.name} is not in pool {migration.spec.from_pool}"
    if not machine.status.machine_id:
        return f"{machine.name} has no VM yet"
    if not source or not conditions.is_true(source.status.conditions, "Ready"):
        return f"its pool {machine.pool} is not Ready; if that host is off, fence it"
    if not source.has_our_runtime:
        return f"the runtime of pool {machine.pool} is not poollet's, and can't migrate"
    if wanted := migration.spec.machine_pool_ref:
        if wanted.name == machine.pool:
            return f"{machine.name} is in pool {machine.pool} already"
        if wanted.name in migration.spec.avoided_pools:
            return f"pool {wanted.name} is both asked for and avoided"
        if wanted.name not in view.ledgers:
            hint = nearest(wanted.name, view.ledgers)
            return f"there is no MachinePool {wanted.name}{hint}"
    return ""


def _candidates(migration: MachineMigration, view: View) -> list[Ledger]:
    spec = migration.spec
    names = [spec.machine_pool_ref.name] if spec.machine_pool_ref else view.ledgers
    return [view.ledgers[name] for name in names if name not in spec.avoided_pools]


def _busy_pools(view: View) -> set[str]:
    """A migration that waits for a silent host carries nothing, and holds up no other."""
    counts: Counter[str] = Counter()
    for each in view.under_way:
        if each.status.ready.reason != MigrationReason.HOST_SILENT:
            counts.update([each.status.source_pool, each.status.target_pool])
    known = counts.keys() & view.ledgers.keys()
    return {name for name in known if counts[name] >= view.ledgers[name].pool.max_migrations}
