"""Runs a command in a guest, by its agent, until it succeeds. A restart of poollet forgets it."""

import time
from dataclasses import dataclass, field

from iri.v1alpha1.extension_pb2 import Details, Hook
from poollet.base.work_queue import WorkQueue
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.hypervisor.commands import Ended, NotRunnable
from poollet.runtime.hypervisor.errors import LibvirtFailure
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import require
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store

_NO_AGENT = (
    "its guest agent does not answer: the guest must run qemu-guest-agent, "
    "and its profile needs `guestAgent: true`"
)
# In seconds.
_LOOK_EVERY = 0.5
_UNTIL_NEXT_TRY = 10.0
_FOR_THE_AGENT = 30.0


@dataclass
class _Run:
    hook: Hook
    since: float = field(default_factory=lambda: time.monotonic())
    process: int = 0  # its ID in the guest, while it runs
    has_passed: bool = False
    problem: str = ""


class Hooks:
    """The hooks that are under way, by VM."""

    def __init__(self, store: Store, hypervisor: Hypervisor, feed: Feed) -> None:
        self._store = store
        self._hypervisor = hypervisor
        self._feed = feed
        self._runs: dict[str, _Run] = {}
        self.queue = WorkQueue("hook", self._look, 8, store.tenant_of)

    def set(self, record: Record, hook: Hook) -> None:
        if not hook.id:
            self._runs.pop(record.id, None)
            return
        require(hook.command, "a hook needs a command")
        if record.id not in self._runs or self._runs[record.id].hook != hook:
            self._runs[record.id] = _Run(hook)
            self.queue.enqueue(record.id)

    def add_details(self, record: Record, details: Details) -> None:
        if run := self._runs.get(record.id):
            details.hook.CopyFrom(run.hook)
            details.hook_has_passed = run.has_passed
            details.hook_problem = run.problem

    async def _look(self, machine_id: str) -> float | None:
        record = self._store.records.get(machine_id)
        run = self._runs.get(machine_id)
        if not record or record.deleted_at:
            self._runs.pop(machine_id, None)
            return None
        if not run or run.has_passed:
            return None
        before = run.problem
        delay = await self._advance(machine_id, run)
        if run.has_passed or run.problem != before:
            self._feed.machine_changed(record)
        return delay

    async def _advance(self, machine_id: str, run: _Run) -> float:
        """One that is late is not started again, so two never run side by side."""
        commands = self._hypervisor.guest(machine_id).commands
        ended = None
        try:
            run.process = run.process or await commands.start(run.hook.command)
            ended = await commands.outcome(run.process)
        except NotRunnable as error:
            ended = Ended(has_succeeded=False, how=f"it can't be run: {error}")
        except LibvirtFailure:
            timeout = min(_FOR_THE_AGENT, run.hook.timeout_seconds)
            if not run.process and time.monotonic() - run.since > timeout:
                run.problem = _NO_AGENT
                return _UNTIL_NEXT_TRY
        if ended:
            run.process = 0
            run.since = time.monotonic() + _UNTIL_NEXT_TRY
            run.has_passed = ended.has_succeeded
            run.problem = "" if ended.has_succeeded else ended.how
            return _UNTIL_NEXT_TRY
        if run.process and time.monotonic() - run.since > run.hook.timeout_seconds:
            run.problem = f"it has not ended within {run.hook.timeout_seconds} s"
        return _LOOK_EVERY
