"""Keeps an operation that has ended from running again, when a restore of etcd brings it back."""

import datetime
from typing import Any, TypeVar

from msgspec.structs import replace

from poollet.api.meta import timestamp
from poollet.api.operations.drains import DrainStatus, PoolDrain
from poollet.api.operations.restores import MachineRestore, RestoreStatus
from poollet.kube.informer import Change

Kind = MachineRestore | PoolDrain
S = TypeVar("S", RestoreStatus, DrainStatus)

LEFT_FOR_LONG = "no controller has worked on it for minutes, or it comes from a backup of etcd"
UPDATE_EVERY = 20.0  # seconds
_LONGEST_PAUSE = datetime.timedelta(minutes=2)


class History:
    """This process knows those that it has seen end. Of others, their age tells."""

    def __init__(self) -> None:
        self._followed: set[str] = set()  # UIDs
        self._ended: set[str] = set()

    def saw(self, change: Change[Any]) -> None:
        """A handler for the kind's watch."""
        operation = change.subject
        if change.what == "deleted" or operation.is_over or operation.deleting:
            self._ended.add(operation.uid)
        if change.what != "present" or operation.is_over:
            self._followed.discard(operation.uid)

    def is_outdated(self, operation: Kind) -> bool:
        if operation.uid not in self._followed and _idle_for(operation) > _LONGEST_PAUSE:
            self._ended.add(operation.uid)
        self._followed.add(operation.uid)
        return operation.uid in self._ended


def updated(status: S) -> S:
    """With the time by which a later controller knows that it was being worked on."""
    last = datetime.datetime.fromisoformat(status.last_update_time or "2000-01-01T00:00:00Z")
    is_recent = (datetime.datetime.now(datetime.UTC) - last).total_seconds() < UPDATE_EVERY
    return status if is_recent else replace(status, last_update_time=timestamp())


def _idle_for(operation: Kind) -> datetime.timedelta:
    last = operation.status.last_update_time
    since = datetime.datetime.fromisoformat(last) if last else operation.made_at
    return datetime.datetime.now(datetime.UTC) - since
