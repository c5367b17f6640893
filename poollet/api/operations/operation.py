"""What the kinds have in common that stand for work with steps: migrations, restores and drains."""

import datetime
from typing import Any, Self

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.conditions import Condition
from poollet.api.fleets import API_VERSION
from poollet.api.meta import FIXED, Object, Part, Time, schema, timestamp

SUCCEEDED = "Succeeded"
FAILED = "Failed"


def fixed_spec(*rules: tuple[str, str]) -> Any:
    """For an operation's spec. Each rule is a CEL expression and its message."""
    checks = [("self == oldSelf", "can't be changed"), *rules]
    validations = [{"rule": rule, "message": message} for rule, message in checks]
    return schema(x_validations=validations, **FIXED.extra_json_schema)


def names(field: str) -> tuple[str, str]:
    """The rule that a reference has a name, if it is there."""
    return f"!has(self.{field}) || self.{field}.?name.orValue('') != ''", f"{field} needs a name"


class OperationStatus(Part):
    """Each kind declares the phases that it has."""

    phase: str = ""
    conditions: list[Condition] = []
    """`Ready`, which is True once it has succeeded, and otherwise tells why not."""
    completion_time: Time | None = None
    """When it succeeded or failed."""

    @property
    def ready(self) -> Condition:
        unanswered = Condition(type=READY, status="False", message="waiting for the controller")
        return conditions.find(self.conditions, READY) or unanswered

    @property
    def seconds_since_end(self) -> float:
        now = datetime.datetime.now(datetime.UTC)
        end = datetime.datetime.fromisoformat(self.completion_time or timestamp(now))
        return (now - end).total_seconds()

    def in_phase(self, phase: str, reason: str, message: str) -> Self:
        now = timestamp()
        ready = conditions.condition(READY, phase == SUCCEEDED, reason, message)
        return replace(
            self,
            phase=phase,
            conditions=conditions.merged(self.conditions, [ready], now),
            completion_time=now if phase in (SUCCEEDED, FAILED) else None,
        )


class Operation(Object, kw_only=True):
    """A command makes one and watches it. Deleting it cancels it, while that is possible."""

    API_VERSION = API_VERSION

    status: OperationStatus = OperationStatus()

    @property
    def is_over(self) -> bool:
        return self.status.phase in (SUCCEEDED, FAILED)
