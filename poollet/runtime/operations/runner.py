"""Runs operations in the background, for as long as a VM waits for them."""

import asyncio
import time
import uuid
from collections.abc import Callable, Collection
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from poollet.base.errors import describe
from poollet.base.retries import Backoff, keep_trying
from poollet.base.tasks import in_thread
from poollet.runtime.operations.journal import Journal
from poollet.runtime.operations.operation import Operation, Waiter, Work

log = structlog.get_logger()

_LOOK_EVERY = 2.0  # seconds between looks, during a rest, at whether the result has come


class _Running(NamedTuple):
    operation: Operation
    task: asyncio.Task[None]


class Operations:
    """`wake` is called with the ID of each VM that waits, when its operation fails or ends."""

    def __init__(self, journal: Journal, wake: Callable[[str], None]) -> None:
        self._journal = journal
        self._wake = wake
        self._kinds: dict[str, Work] = {}
        self._running: dict[tuple[str, str], _Running] = {}  # by kind and subject
        self._writing = asyncio.Lock()

    def add_kind(self, work: Work) -> None:
        self._kinds[work.KIND] = work

    async def resume(self, machine_ids: Collection[str]) -> None:
        """Goes on with what the last process left, as far as those VMs wait for it."""
        for operation in await in_thread(self._journal.read):
            if operation.kind not in self._kinds:
                continue  # a later release's
            operation.waiters = {w for w in operation.waiters if w.machine_id in machine_ids}
            if operation.waiters and _key(operation) not in self._running:
                self._start(operation)
            await self._save(operation)

    async def join(self, kind: str, subject: str, waiter: Waiter, tenant: str) -> Operation:
        """Has the waiter wait for that operation, which starts unless it is under way."""
        if (kind, subject) not in self._running:
            self._start(Operation(str(uuid.uuid4()), kind, subject, tenant, waiters=set()))
        operation = self._running[kind, subject].operation
        if waiter not in operation.waiters:
            operation.waiters.add(waiter)
            await self._save(operation)
        return operation

    async def leave(self, kind: str, subject: str, waiter: Waiter) -> None:
        """The operation is cancelled when its last waiter leaves."""
        if (kind, subject) not in self._running:
            return
        operation, task = self._running[kind, subject]
        operation.waiters.discard(waiter)
        if not operation.waiters:
            del self._running[kind, subject]
            task.cancel()
        await self._save(operation)

    def awaited_by(self, machine_id: str) -> list[Operation]:
        return [
            operation
            for operation, _ in self._running.values()
            if any(waiter.machine_id == machine_id for waiter in operation.waiters)
        ]

    def _start(self, operation: Operation) -> None:
        task = asyncio.create_task(self._run(operation, self._kinds[operation.kind]))
        self._running[_key(operation)] = _Running(operation, task)

    async def _run(self, operation: Operation, work: Work) -> None:
        backoff = Backoff(first=1, longest=30, longest_if_lasting=300)

        async def attempt() -> None:
            if not await work.is_done(operation):
                await work.attempt(operation)

        def rest_after(error: Exception) -> float:
            operation.problem = describe(error)
            self._wake_waiters(operation)
            return backoff.rest_after(error)

        async def rest(seconds: float) -> None:
            end = time.monotonic() + seconds
            while time.monotonic() < end and not await work.is_done(operation):
                await asyncio.sleep(min(end - time.monotonic(), _LOOK_EVERY))

        await keep_trying(attempt, Exception, rest_after, sleep=rest)
        del self._running[_key(operation)]
        self._wake_waiters(operation)
        await self._save(operation)

    async def _save(self, operation: Operation) -> None:
        """Has the journal show the operation as it is now, or no longer if it has ended."""
        async with self._writing:
            running = self._running.get(_key(operation))
            try:
                if running and running.operation is operation:
                    snapshot = replace(operation, waiters=set(operation.waiters))
                    await in_thread(self._journal.write, snapshot)
                else:
                    await in_thread(self._journal.remove, operation)
            except OSError as error:  # a full disk must not keep a VM from being deleted
                log.warning("an operation can't be written down", cause=describe(error))

    def _wake_waiters(self, operation: Operation) -> None:
        for waiter in operation.waiters:
            self._wake(waiter.machine_id)


def _key(operation: Operation) -> tuple[str, str]:
    return operation.kind, operation.subject
