"""Hearing of changes in the runtime: by its watch if it has one, else by asking again and again."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from iri.service import RuntimeFailure, RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.event_pb2 import Event
from iri.v1alpha1.extension_pb2 import Change
from poollet.base.retries import keep_trying

_RECONNECT = 0.25
_QUICKEST_POLL = 0.05


async def follow_changes(runtime: RuntimeService, changed: Callable[[Change], None]) -> None:
    """Reports each change, and returns only if the runtime has no watch.

    An empty change means that anything may have changed.
    """

    async def watch() -> None:
        was_connected = False
        try:
            async for change in runtime.watch():
                was_connected = True
                changed(change)
        except Unsupported:
            return
        except RuntimeFailure:
            if was_connected:
                changed(Change(capacity=True))  # so that the pool tells of the loss at once
            raise
        raise RuntimeFailure("the watch has ended")

    await keep_trying(watch, RuntimeFailure, backoff_after=lambda _: _RECONNECT)


class Poller:
    """Lists the runtime's machines: quickly after a call or a change, slowly at rest."""

    def __init__(self, runtime: RuntimeService, period: float) -> None:
        self._runtime = runtime
        self._period = period
        self._hurried = asyncio.Event()
        self._machines: dict[str, iri.Machine] = {}
        self._classes: list[iri.MachineClassStatus] = []
        self._events_since = 0

    def hurry(self) -> None:
        self._hurried.set()

    async def changes(self) -> AsyncIterator[Change]:
        self._events_since = int(time.time())
        delay = self._period
        while True:
            with contextlib.suppress(RuntimeFailure):
                for change in await self._changed_machines():
                    delay = _QUICKEST_POLL
                    yield change
                if await self._have_classes_changed():
                    yield Change(capacity=True)
                for event in await self._new_events():
                    yield Change(event=event)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._hurried.wait()
                await asyncio.sleep(_QUICKEST_POLL)
            delay = _QUICKEST_POLL if self._hurried.is_set() else min(delay * 1.5, self._period)
            self._hurried.clear()

    async def _changed_machines(self) -> list[Change]:
        before = self._machines
        self._machines = {each.metadata.id: each for each in await self._runtime.list_machines()}
        return [
            Change(machine=machine.metadata)
            for machine_id, machine in (before | self._machines).items()
            if before.get(machine_id) != self._machines.get(machine_id)
        ]

    async def _have_classes_changed(self) -> bool:
        before = self._classes
        self._classes = await self._runtime.status()
        return self._classes != before

    async def _new_events(self) -> list[Event]:
        # Times are whole seconds, so only seconds that are over can be asked for once.
        until = int(time.time()) - 1
        if until < self._events_since:
            return []
        events = await self._runtime.list_events(self._events_since, until)
        self._events_since = until + 1
        return events
