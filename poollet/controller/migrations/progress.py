"""How a migration stands, by what its two hosts have said. No time plays a part. Pure."""

from typing import NamedTuple

from iri.migrations import Stage
from poollet.api.operations.migrations import MachineMigration
from poollet.api.reasons import MigrationReason

_WHILE_COPYING = (Stage.COPYING, Stage.SWITCHING, Stage.UNDECIDED)
_BACK_ON_THE_SOURCE = (Stage.STAYED, Stage.GONE)
_NOTHING_ON_THE_TARGET = ("", Stage.ABSENT, Stage.LOST)


class MigrationPhase(NamedTuple):
    """A phase, with the reason and message of `Ready`."""

    phase: str
    reason: MigrationReason
    message: str


class Hosts(NamedTuple):
    """Of the two pools, by name."""

    silent: set[str]
    fenced: set[str]


def phase_of(migration: MachineMigration, hosts: Hosts, *, has_machine: bool) -> MigrationPhase:
    if migration.has_moved:
        return _after_the_switch(migration, hosts, has_machine=has_machine)
    status = migration.status
    # A host that has said nothing has sent or received nothing. After a restore of etcd, the target
    # may remember an end that the source has forgotten, and the source then never begins.
    will_not_begin = bool(status.cancelled) or status.target.stage == Stage.ABSENT
    has_source_ended = (
        status.source.stage in _BACK_ON_THE_SOURCE
        or (will_not_begin and not status.source.stage)
        or (status.source_pool in hosts.fenced and status.target.stage in _NOTHING_ON_THE_TARGET)
    )
    has_target_ended = (
        status.target.stage in _NOTHING_ON_THE_TARGET or status.target_pool in hosts.silent
    )
    if has_source_ended and has_target_ended:
        return _without_host_side(migration)
    is_copying = status.source.stage in _WHILE_COPYING or status.source.bytes_done > 0
    phase = "Copying" if is_copying or status.phase == "Copying" else "Preparing"
    return _waiting(phase, hosts) or MigrationPhase(
        phase, MigrationReason.UNDER_WAY, _route(migration)
    )


def _after_the_switch(
    migration: MachineMigration, hosts: Hosts, *, has_machine: bool
) -> MigrationPhase:
    status = migration.status
    source = status.source_pool
    target = status.target_pool
    if status.source.stage in (Stage.STAYING, Stage.STAYED):
        message = f"someone has let the guest go on in pool {source}: delete the orphan in {target}"
        return MigrationPhase("Failed", MigrationReason.INTERRUPTED, message)
    # After a restore of etcd, the target may have forgotten it long ago.
    if status.target.stage == Stage.KEPT or (
        status.handed_over and status.source.stage == Stage.GONE
    ):
        if status.source.stage == Stage.GONE or source in hosts.fenced:
            return MigrationPhase(
                "Succeeded", MigrationReason.MOVED, f"it has moved {_route(migration)}"
            )
    elif not has_machine:
        message = "its Machine is gone, so both hosts keep their copy as an orphan"
        return MigrationPhase("Failed", MigrationReason.CANCELLED, message)
    elif target in hosts.fenced:
        message = f"pool {target} was fenced as the Machine came to it: {source} keeps an orphan"
        return MigrationPhase("Failed", MigrationReason.INTERRUPTED, message)
    arrived = MigrationPhase(
        "Finishing", MigrationReason.UNDER_WAY, f"it has arrived in pool {target}"
    )
    return _waiting("Finishing", hosts) or arrived


def _waiting(phase: str, hosts: Hosts) -> MigrationPhase | None:
    if not hosts.silent:
        return None
    message = (
        f"pool {min(hosts.silent)} is silent, so both hosts keep their copy: bring its agent "
        "back or, if that host is off, fence it"
    )
    return MigrationPhase(phase, MigrationReason.HOST_SILENT, message)


def _without_host_side(migration: MachineMigration) -> MigrationPhase:
    status = migration.status
    source = status.source
    target = status.target
    # The target's end can be reported before the source has read its answer.
    if migration.spec.dry_run and (source.succeeded or target.succeeded):
        message = f"it could move {_route(migration)}"
        return MigrationPhase("Succeeded", MigrationReason.WOULD_MOVE, message)
    if target.stage == Stage.LOST:
        message = f"pool {status.target_pool} was fenced; what the guest has done there is lost"
        return MigrationPhase("Failed", MigrationReason.INTERRUPTED, message)
    if source.is_targets_fault or target.is_targets_fault:
        message = f"pool {status.target_pool} can't take it: {source.problem or target.problem}"
        return MigrationPhase("Failed", MigrationReason.TARGET_REFUSED, message)
    if status.cancelled:
        return MigrationPhase("Failed", MigrationReason.CANCELLED, status.cancelled)
    if source.problem and not target.stage:
        return MigrationPhase("Failed", MigrationReason.NOT_MOVABLE, source.problem)
    causes = {target.problem: status.target_pool}
    causes.setdefault(source.problem, status.source_pool)
    reported = "; ".join(f"in pool {pool}: {cause}" for cause, pool in causes.items() if cause)
    message = reported or "the connection was closed, as when one host's poollet restarts"
    has_begun = source.bytes_done or not source.problem
    reason = MigrationReason.INTERRUPTED if has_begun else MigrationReason.NOT_MOVABLE
    return MigrationPhase("Failed", reason, message)


def _route(migration: MachineMigration) -> str:
    return f"from pool {migration.status.source_pool} to {migration.status.target_pool}"
