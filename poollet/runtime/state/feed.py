"""Tells watchers what changed, and keeps recent events for clients that poll."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator

import structlog

from iri.keys import machine_name
from iri.service import RuntimeFailure
from iri.v1alpha1.event_pb2 import Event, EventSpec
from iri.v1alpha1.extension_pb2 import Change
from poollet.runtime.model.record import Record

_BACKLOG = 10_000
log = structlog.get_logger()


class Feed:
    """The runtime's stream of changes and events."""

    def __init__(self, max_events: int, event_ttl: float) -> None:
        self._events: deque[Event] = deque(maxlen=max_events)
        self._event_ttl = event_ttl
        self._watchers: set[asyncio.Queue[Change]] = set()

    async def watch(self) -> AsyncIterator[Change]:
        changes: asyncio.Queue[Change] = asyncio.Queue()
        self._watchers.add(changes)
        try:
            yield Change()
            while changes in self._watchers:
                yield await changes.get()
            raise RuntimeFailure("the watcher fell behind")
        finally:
            self._watchers.discard(changes)

    def events(self) -> list[Event]:
        oldest = time.time() - self._event_ttl
        return [event for event in self._events if event.spec.event_time >= oldest]

    def machine_changed(self, record: Record) -> None:
        self._send(Change(machine=record.metadata))

    def capacity_changed(self) -> None:
        self._send(Change(capacity=True))

    def tunnels_changed(self) -> None:
        self._send(Change(tunnels=True))

    def migration_changed(self, name: str) -> None:
        self._send(Change(migration=name))

    def snapshot_changed(self, name: str) -> None:
        self._send(Change(snapshot=name))

    def restore_changed(self, record: Record) -> None:
        self._send(Change(restore=machine_name(record.labels)))

    def host_event(self, reason: str, message: str) -> None:
        self.event(None, reason, message, warning=True)

    def event(
        self, record: Record | None, reason: str, message: str, *, warning: bool = False
    ) -> None:
        if warning:
            log.warning(message)
        else:
            log.info(message)
        spec = EventSpec(
            involved_object_meta=record.metadata if record else None,
            reason=reason,
            action=reason,
            message=message,
            type="Warning" if warning else "Normal",
            event_time=int(time.time()),
        )
        self._events.append(Event(spec=spec))
        self._send(Change(event=self._events[-1]))

    def _send(self, change: Change) -> None:
        for changes in list(self._watchers):
            changes.put_nowait(change)
            if changes.qsize() > _BACKLOG:
                self._watchers.remove(changes)
