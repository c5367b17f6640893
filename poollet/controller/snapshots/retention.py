"""What a schedule makes of one Machine's snapshots: which go, and whether it keeps up. Pure."""

import datetime
from collections.abc import Sequence

from iri.keys import READY
from poollet.api import conditions
from poollet.api.snapshots import MachineSnapshot, ScheduleSpec


def oldest_first(snapshots: Sequence[MachineSnapshot]) -> list[MachineSnapshot]:
    return sorted(snapshots, key=lambda each: (each.made_at, each.name))


def outdated(snapshots: Sequence[MachineSnapshot], keep: int) -> list[MachineSnapshot]:
    """A failure never pushes a good one out, nor does a new one cut a slow backup short."""
    ordered = oldest_first(snapshots)
    ready = [each for each in ordered if each.is_ready]
    done = [each for each in ready if each.is_done]
    uploading = [each for each in ready if not (each.is_done or each.backup_problem)]
    booting = [each for each in ready if each.is_booting]
    tried = _tried(ordered)
    booted = [each for each in tried if each.has_booted]
    kept = [*ready[-keep:], *done[-1:], *uploading[:1], *ordered[-1:]]
    kept += [*booting, *tried[-1:], *booted[-1:]]
    return [each for each in ordered if each not in kept and not each.is_pending]


def backups_to_keep(snapshots: Sequence[MachineSnapshot], spec: ScheduleSpec) -> int:
    """For the next backup; 0 for all. It is untried when it pushes older ones out."""
    if not (spec.verify and spec.keep_backups):
        return spec.keep_backups
    follows_a_good_one = any(each.has_booted for each in oldest_first(snapshots)[-1:])
    return max(spec.keep_backups, 2) if follows_a_good_one else 0


def pushed_out_by(
    newest: MachineSnapshot, snapshots: Sequence[MachineSnapshot]
) -> list[MachineSnapshot]:
    """Those whose backup its host deletes, once `newest` has one."""
    if not (newest.spec.backup and newest.spec.backup.keep and newest.has_backup):
        return []
    older = [each for each in backups_beside(newest, snapshots) if each.made_at < newest.made_at]
    return [*older, newest][: -newest.spec.backup.keep]


def backups_beside(
    one: MachineSnapshot, snapshots: Sequence[MachineSnapshot]
) -> list[MachineSnapshot]:
    """Those that have a backup in its target and series, with the oldest first."""
    backed_up = (each for each in oldest_first(snapshots) if each.has_backup)
    return [each for each in backed_up if _backups_of(each) == _backups_of(one)]


def _backups_of(snapshot: MachineSnapshot) -> tuple[str, str, str] | None:
    backup = snapshot.spec.backup
    return (snapshot.status.machine_uid, backup.target_ref.name, backup.series) if backup else None


def failure_of(snapshots: Sequence[MachineSnapshot]) -> str:
    """That of the newest one that has a result."""
    for snapshot in reversed(oldest_first(snapshots)):
        if snapshot.is_done:
            break
        if snapshot.backup_problem:
            return f"the backup of {snapshot.name} fails: {snapshot.backup_problem}"
        ready = conditions.find(snapshot.status.conditions, READY)
        if ready and not (snapshot.is_pending or snapshot.is_ready):
            return f"{snapshot.name} is {snapshot.status.state}: {ready.message}"
    failed = (each for each in _tried(oldest_first(snapshots))[-1:] if each.boot_problem)
    return next((f"{each.name}: {each.boot_problem}" for each in failed), "")


def _tried(ordered: Sequence[MachineSnapshot]) -> list[MachineSnapshot]:
    """Those that have booted or failed to, unless the schedule has ceased to verify."""
    is_meant = ordered and ordered[-1].verify
    return [each for each in ordered if is_meant and each.boot and not each.is_booting]


def has_one_since(snapshots: Sequence[MachineSnapshot], moment: datetime.datetime) -> bool:
    return any(_instant_of(each) >= moment for each in snapshots if each.is_done)


def _instant_of(snapshot: MachineSnapshot) -> datetime.datetime:
    """Its host's clock may be behind."""
    return max(snapshot.made_at, datetime.datetime.fromisoformat(snapshot.status.taken_at or ""))
