"""Notices what happens to a guest by itself: an I/O error, or a stop that nobody asked for."""

from collections.abc import Iterator
from typing import NamedTuple

from poollet.base.retries import doubled
from poollet.runtime.domain.observed import Observed, State
from poollet.runtime.model.reasons import VmReason
from poollet.runtime.model.record import Record
from poollet.runtime.steps.progress import Attempt, Progress
from poollet.runtime.steps.step import Action, Step

DISK_FULL = "the guest is paused, as a disk can't be written; it goes on once it can"
_STOPPED = "the guest stopped while its power is On, and is started again"

# In seconds.
RECOVERY = 5.0  # how long a guest must run after an I/O error before its condition ends
_STEADY_RUN = 60.0


class Incident(NamedTuple):
    """It is told as an event."""

    reason: str
    message: str


def note_incidents(
    record: Record, seen: Observed, progress: Progress, now: float, *, may_start: bool
) -> Iterator[Incident]:
    """Notes them in `progress`, and gives those that are new."""
    if seen.state is State.PAUSED_BY_IO_ERROR:
        if not progress.last_io_error:
            yield Incident(VmReason.DISK_FULL, DISK_FULL)
        progress.last_io_error = now
    elif progress.last_io_error and now - progress.last_io_error >= RECOVERY:
        progress.last_io_error = None

    if seen.active:
        progress.running_since = progress.running_since or now
        return
    is_to_be_off = (
        record.deleted_at or record.must_stop or (record.restore and record.restore.is_committed)
    )
    should_run = record.power_on and may_start and not is_to_be_off
    was_asked_to_stop = Step(Action.SHUT_DOWN) in progress.attempts
    if progress.running_since and should_run and not was_asked_to_stop:
        _delay_restart(progress, now, ran_for=now - progress.running_since)
        yield Incident("Stopped", _STOPPED)
    if record.must_stop or not record.power_on:
        progress.short_runs = 0
    progress.running_since = None


def _delay_restart(progress: Progress, now: float, ran_for: float) -> None:
    if ran_for > _STEADY_RUN:
        progress.short_runs = 0
    progress.short_runs += 1
    delay = doubled(progress.short_runs, first=1, longest=300)
    attempt = Attempt(since=now, not_before=now + delay, problem=_STOPPED)
    progress.attempts[Step(Action.START)] = attempt
