"""A MachineDeployment's status. Pure."""

import datetime
from collections.abc import Sequence

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.conditions import TrackedCondition, tracked
from poollet.api.fleets import DeploymentStatus, MachineDeployment, MachineSet
from poollet.api.meta import timestamp
from poollet.api.reasons import FleetReason

_PROGRESSING = "Progressing"
_PASSED_ON = (FleetReason.POOL_OFFLINE, FleetReason.HOOK_FAILED)  # from its sets


def status_of(
    deployment: MachineDeployment,
    current: MachineSet,
    old: Sequence[MachineSet],
    error: str,
    now: datetime.datetime,
) -> tuple[DeploymentStatus, float | None]:
    """The status, and the seconds that are left for the rollout's next step."""
    spec = deployment.spec
    counts = [each.status for each in (current, *old)]
    status = DeploymentStatus(
        replicas=sum(each.replicas for each in counts),
        ready_replicas=sum(each.ready_replicas for each in counts),
        available_replicas=sum(each.available_replicas for each in counts),
        updated_replicas=current.status.replicas,
        selector=str(spec.selector),
        observed_generation=deployment.metadata.generation,
    )
    up_to_date = current.status.available_replicas
    is_complete = up_to_date == status.replicas == spec.replicas
    since = _last_step(deployment, status, is_complete) or timestamp(now)
    idle_for = now - datetime.datetime.fromisoformat(since)
    left = spec.progress_deadline_seconds - idle_for.total_seconds()
    reason = _reason(deployment, error, is_complete, left)

    counted = f"{up_to_date} of {spec.replicas} Machines of MachineSet {current.name} are available"
    ready = tracked(deployment, READY, reason is FleetReason.COMPLETE, reason, error or counted)
    for each in counts:
        theirs = conditions.find(each.conditions, READY)
        if theirs and theirs.reason in _PASSED_ON and not error:
            ready = replace(
                ready, status=theirs.status, reason=theirs.reason, message=theirs.message
            )
    is_moving = reason in (FleetReason.COMPLETE, FleetReason.ROLLING)
    progressing = tracked(deployment, _PROGRESSING, is_moving, reason, error or counted)

    reported = [ready, _available(deployment, status), replace(progressing, last_update_time=since)]
    merged = conditions.merged(deployment.status.conditions, reported, timestamp(now))
    return replace(status, conditions=merged), left if reason is FleetReason.ROLLING else None


def _reason(
    deployment: MachineDeployment, error: str, is_complete: bool, time_left: float
) -> FleetReason:
    if error:
        return FleetReason.INVALID
    if is_complete:
        return FleetReason.COMPLETE
    if deployment.spec.paused:
        return FleetReason.PAUSED
    if time_left > 0:
        return FleetReason.ROLLING
    return FleetReason.PROGRESS_DEADLINE_EXCEEDED


def _available(deployment: MachineDeployment, status: DeploymentStatus) -> TrackedCondition:
    least = max(0, deployment.spec.replicas - deployment.spec.may_be_unavailable)
    has_enough = status.available_replicas >= least
    message = f"{status.available_replicas} Machines are available, and {least} must be"
    return tracked(deployment, "Available", has_enough, FleetReason.COUNTED, message)


def _last_step(
    deployment: MachineDeployment, status: DeploymentStatus, is_complete: bool
) -> str | None:
    """When the rollout last took a step. None if that is now."""
    before = deployment.status
    last = conditions.find(before.conditions, _PROGRESSING)
    counts_before = {before.replicas, before.updated_replicas, before.available_replicas}
    was_complete = counts_before == {deployment.spec.replicas}
    if not last or _has_moved(before, status) or (was_complete and not is_complete):
        return None
    return last.last_update_time


def _has_moved(before: DeploymentStatus, after: DeploymentStatus) -> bool:
    return (
        after.observed_generation != before.observed_generation
        or after.updated_replicas > before.updated_replicas
        or after.available_replicas > before.available_replicas
        or after.replicas - after.updated_replicas < before.replicas - before.updated_replicas
    )
