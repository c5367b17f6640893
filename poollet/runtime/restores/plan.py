"""The steps of a restore that has the VM to itself. Pure."""

from collections.abc import Iterable, Iterator

from poollet.runtime.domain.observed import Observed
from poollet.runtime.model.record import Record
from poollet.runtime.steps.step import Action, Step


def for_restore(
    record: Record, seen: Observed, shutdown: Iterable[Step], *, may_write: bool
) -> Iterator[Step]:
    """For one that is committed, or that gives a new VM its first disks."""
    restore = record.open_restore
    if not restore:
        return  # it has failed, and the VM has no disks
    if not restore.is_committed:
        if not restore.is_staged:
            yield Step(Action.STAGE)
    elif not may_write:
        return  # its volumes may be another host's by now
    elif not seen.active:
        yield Step(Action.ROLL_BACK)
    elif set(restore.volumes) >= {each.name for each in record.devices if each.kind == "volume"}:
        yield Step(Action.STOP_FOR_RESTORE)  # no disk keeps what the guest could still write
    else:
        yield from shutdown
