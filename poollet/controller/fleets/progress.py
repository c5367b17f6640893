"""A MachineDeployment's status. Pure."""

import datetime
from collections.abc import Sequence

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.conditions import tracked
from poollet.api.fleets import DeploymentStatus, MachineDeployment, MachineSet
from poollet.api.meta import timestamp
from poollet.controller.fleets.rollout import leeway

_PROGRESSING = "Progressing"


def status_of(
    deployment: MachineDeployment,
    current: MachineSet,
    old: Sequence[MachineSet],
    flaw: str,
    now: datetime.datetime,
) -> tuple[DeploymentStatus, float | None]:
    """With the seconds that are left for the rollout's next step."""
    spec, before, counts = deployment.spec, deployment.status, [s.status for s in (current, *old)]
    status = DeploymentStatus(
        replicas=sum(each.replicas for each in counts),
        ready_replicas=sum(each.ready_replicas for each in counts),
        available_replicas=sum(each.available_replicas for each in counts),
        updated_replicas=current.status.replicas,
        selector=str(spec.selector),
        observed_generation=deployment.metadata.generation,
    )
    up, least = current.status.available_replicas, max(0, spec.replicas - leeway(spec)[1])
    done = up == status.replicas == spec.replicas
    last = conditions.find(before.conditions, _PROGRESSING)
    since = timestamp(now)
    if last and last.last_update_time and (done or last.reason != "Complete"):
        since = since if _has_moved(before, status) else last.last_update_time
    left = spec.progress_deadline_seconds - (now - now.fromisoformat(since)).total_seconds()

    said = flaw or f"{up} of {spec.replicas} Machines of MachineSet {current.name} are available"
    reasons = {"Invalid": flaw, "Complete": done, "Paused": spec.paused, "Rolling": left > 0}
    reason = next((name for name, holds in reasons.items() if holds), "ProgressDeadlineExceeded")
    progressing = tracked(deployment, _PROGRESSING, reason in ("Complete", "Rolling"), reason, said)
    enough = f"{status.available_replicas} Machines are available, and {least} must be"
    ready = tracked(deployment, READY, reason == "Complete", reason, said)
    for each in counts:
        theirs = conditions.find(each.conditions, READY)
        if theirs and theirs.status == "Unknown" and not flaw:
            ready = replace(ready, status="Unknown", reason=theirs.reason, message=theirs.message)
    told = [
        ready,
        tracked(deployment, "Available", status.available_replicas >= least, "Counted", enough),
        replace(progressing, last_update_time=since),
    ]
    merged = conditions.merged(before.conditions, told, timestamp(now))
    return replace(status, conditions=merged), left if reason == "Rolling" else None


def _has_moved(before: DeploymentStatus, after: DeploymentStatus) -> bool:
    return (
        after.observed_generation != before.observed_generation
        or after.updated_replicas > before.updated_replicas
        or after.available_replicas > before.available_replicas
        or after.replicas - after.updated_replicas < before.replicas - before.updated_replicas
    )
