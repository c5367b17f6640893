"""The steps of a VM that a migration holds. Pure."""

from collections.abc import Iterable, Iterator

from iri.moves import Stage
from poollet.runtime.domain.observed import Observed, State
from poollet.runtime.model.move import Move
from poollet.runtime.steps.step import Action, Step


def allows_usual_steps(move: Move, seen: Observed) -> bool:
    """It does so to finish what was begun, or to delete a copy."""
    return move.stage is Stage.OFFERED or (move.is_worthless and not seen.active)


def for_move(move: Move, seen: Observed, shutdown: Iterable[Step]) -> Iterator[Step]:
    if move.must_be_off and seen.active:
        yield Step(Action.DISCARD_COPY)
    elif move.is_ending:
        yield Step(Action.END_MOVE)
    elif move.stage is Stage.UNDECIDED and seen.state is State.RUNNING:
        yield Step(Action.DECIDE_MOVE)
    elif move.stage is Stage.COPYING and not move.is_live and seen.active:
        yield from shutdown
    elif move.stage is Stage.ARRIVED and is_paused_for(move, seen):
        yield Step(Action.RESUME)


def is_paused_for(move: Move, seen: Observed) -> bool:
    """libvirt calls a guest that has arrived paused by the user."""
    return seen.state in (State.PAUSED, State.PAUSED_BY_USER) and not move.is_paused_by_user
