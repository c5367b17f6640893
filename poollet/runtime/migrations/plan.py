"""The steps of a VM that a migration holds. Pure."""

from collections.abc import Iterable, Iterator

from iri.migrations import Stage
from poollet.runtime.domain.observed import Observed, State
from poollet.runtime.model.migration import Migration
from poollet.runtime.steps.step import Action, Step


def allows_usual_steps(migration: Migration, seen: Observed) -> bool:
    """It does so to finish what was begun, or to delete a copy."""
    return migration.stage is Stage.OFFERED or (migration.is_worthless and not seen.active)


def for_migration(migration: Migration, seen: Observed, shutdown: Iterable[Step]) -> Iterator[Step]:
    if migration.must_be_off and seen.active:
        yield Step(Action.DISCARD_COPY)
    elif migration.is_ending:
        yield Step(Action.END_MIGRATION)
    elif migration.stage is Stage.UNDECIDED and seen.state is State.RUNNING:
        yield Step(Action.DECIDE_MIGRATION)
    elif migration.stage is Stage.COPYING and not migration.is_live and seen.active:
        yield from shutdown
    elif migration.stage is Stage.ARRIVED and is_paused_for(migration, seen):
        yield Step(Action.RESUME)


def is_paused_for(migration: Migration, seen: Observed) -> bool:
    """libvirt calls a guest that has arrived paused by the user."""
    return seen.state in (State.PAUSED, State.PAUSED_BY_USER) and not migration.is_paused_by_user
