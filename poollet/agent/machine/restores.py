"""From a Machine's request for a restore to the runtime's message, and back to an answer. Pure."""

from typing import NamedTuple

from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.machine import restarts
from poollet.agent.machine.calls import Call, RestoreCall
from poollet.agent.machine.resolve import Desired, Unknown
from poollet.api.compute import Machine
from poollet.api.restores import RESTORE_PROBLEM, RESTORED, open_restore, parse_request


class RestorePlan(NamedTuple):
    calls: list[Call]
    notes: dict[str, str | None]  # the Machine's annotations that answer its request


def plan_restore(
    machine: Machine, desired: Desired, details: extension.Details | None
) -> RestorePlan:
    """For a Machine that has a VM. What can't begin now is refused: later it would surprise."""
    text = open_restore(machine)
    if not text:
        is_withdrawn = details is not None and details.restoring_for != 0
        return RestorePlan([RestoreCall(extension.Restore())] if is_withdrawn else [], {})
    if not details:
        return _ended(text, "the runtime knows no snapshots")

    request = parse_request(text)
    requested_at = restarts.requested_at(request.at) if request else None
    if requested_at and requested_at == details.restored_for:
        return _ended(text, details.restore_problem)
    if requested_at and requested_at < details.restored_for:
        return _ended(text, f"its time must be after {restarts.as_request(details.restored_for)}")

    is_under_way = requested_at == details.restoring_for
    if isinstance(desired.restore, Unknown):
        return RestorePlan([], {}) if is_under_way else _ended(text, desired.restore.why)
    if desired.restore and (details.restore_lacks_keys or not is_under_way):
        return RestorePlan([RestoreCall(desired.restore)], {})
    return RestorePlan([], {})


def _ended(request: str, problem: str) -> RestorePlan:
    return RestorePlan([], {RESTORED: request, RESTORE_PROBLEM: problem or None})
