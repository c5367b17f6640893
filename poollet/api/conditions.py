"""Conditions, whose times move only when their status does."""

from collections.abc import Iterable, Sequence
from typing import Annotated, TypeVar

from msgspec.structs import asdict, replace

from poollet.api.meta import Object, Part, Time, one_of

_MAX_MESSAGE = 2048


class Condition(Part):
    """One aspect of an object's state, with its reason."""

    type: str
    """What the condition is about, such as `Ready`."""
    status: Annotated[str, one_of("True", "False", "Unknown")]
    """Whether it holds."""
    reason: str = ""
    """Why, as one word."""
    message: str = ""
    """Why, as a sentence that names the cause and the way out."""
    last_transition_time: Time | None = None
    """When `status` last changed."""


class TrackedCondition(Condition):
    """A condition that also says which generation it is about."""

    observed_generation: int = 0
    """The object's generation that the condition speaks of."""
    last_update_time: Time | None = None
    """When the condition last changed."""


C = TypeVar("C", bound=Condition)


def condition(kind: str, holds: bool, reason: str, message: str = "") -> Condition:
    return Condition(type=kind, status=str(holds), reason=reason, message=message[:_MAX_MESSAGE])


def tracked(subject: Object, kind: str, holds: bool, reason: str, message: str) -> TrackedCondition:
    """With the generation that it speaks of, which `kubectl wait` heeds."""
    plain = asdict(condition(kind, holds, reason, message))
    return TrackedCondition(**plain, observed_generation=subject.metadata.generation)


def find(conditions: Iterable[C], kind: str) -> C | None:
    return next((each for each in conditions if each.type == kind), None)


def is_true(conditions: Iterable[Condition], kind: str) -> bool:
    found = find(conditions, kind)
    return found is not None and found.status == "True"


def merged(old: Sequence[C], new: Sequence[C], now: str) -> list[C]:
    """Conditions of other types belong to others, and stay."""
    result = {each.type: each for each in old}
    for each in new:
        before = result.get(each.type)
        since = before.last_transition_time if before and before.status == each.status else None
        result[each.type] = replace(each, last_transition_time=since or now)
    return list(result.values())
