"""Hearing of changes in the runtime: by its watch if it has one, else by asking again and again."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from iri.service import RuntimeFailure, RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Change

_RECONNECT = 0.25
_QUICKEST_POLL = 0.05


async def follow_changes(runtime: RuntimeService) -> AsyncIterator[Change]:
    """An empty change means that anything may have changed. Ends if the runtime has no watch."""
    while True:
        connected = False
        try:
            async for change in runtime.watch():
                connected = True
                yield change
        except Unsupported:
            return
        except RuntimeFailure:
            if connected:
                yield Change(capacity=True)
        await asyncio.sleep(_RECONNECT)


class Poller:
    """Lists the runtime's machines: quickly after a call or a change, slowly at rest."""

    def __init__(self, runtime: RuntimeService, period: float) -> None:
        self._runtime = runtime
        self._period = period
        self._hurried = asyncio.Event()

    def hurry(self) -> None:
        self._hurried.set()

    async def changes(self) -> AsyncIterator[Change]:
        known: dict[str, iri.Machine] = {}
        classes: list[iri.MachineClassStatus] = []
        events_since, rest = int(time.time()), self._period
        while True:
            with contextlib.suppress(RuntimeFailure):
                before, known = (
                    known,
                    {m.metadata.id: m for m in await self._runtime.list_machines()},
                )
                for machine_id, machine in (before | known).items():
                    if before.get(machine_id) != known.get(machine_id):
                        rest = _QUICKEST_POLL
                        yield Change(machine=machine.metadata)
                if classes != (classes := await self._runtime.status()):
                    yield Change(capacity=True)
                # Times are whole seconds, so only seconds that are over can be asked for once.
                if (until := int(time.time()) - 1) >= events_since:
                    for event in await self._runtime.list_events(events_since, until):
                        yield Change(event=event)
                    events_since = until + 1
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(rest):
                    await self._hurried.wait()
                await asyncio.sleep(_QUICKEST_POLL)
            rest = _QUICKEST_POLL if self._hurried.is_set() else min(rest * 1.5, self._period)
            self._hurried.clear()
