"""Kubernetes events. They are a courtesy: none holds up or fails a reconcile."""

import asyncio
import time
from collections import Counter

import structlog

from poollet.api.core import Event
from poollet.api.meta import Object, ObjectMeta, timestamp
from poollet.base.work_queue import FairQueue
from poollet.kube.client import Kube
from poollet.kube.errors import ApiError

log = structlog.get_logger()

_BACKLOG = 500  # for each namespace
_MAX_MESSAGE = 1024
_STATUS_FIRST = 0.1  # an event comes with a status, which someone is waiting for


class Recorder:
    """Queues events, and writes them in the background."""

    def __init__(self, kube: Kube, host: str = "") -> None:
        self._kube = kube
        self._source = {"component": "poollet", "host": host}
        self._pending: FairQueue[Event] = FairQueue()
        self._backlog: Counter[str] = Counter()  # by namespace

    def record(self, subject: Object, reason: str, message: str, *, warning: bool = False) -> None:
        namespace = subject.metadata.namespace or "default"
        if self._backlog[namespace] >= _BACKLOG or self._backlog.total() >= 10 * _BACKLOG:
            return
        event = Event(
            metadata=ObjectMeta(
                name=f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}",
                namespace=namespace,
            ),
            involved_object={
                "apiVersion": subject.API_VERSION,
                "kind": subject.kind_name(),
                "namespace": subject.metadata.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
            type="Warning" if warning else "Normal",
            reason=reason,
            message=message[:_MAX_MESSAGE],
            source=self._source,
            count=1,
            first_timestamp=timestamp(),
            last_timestamp=timestamp(),
        )
        self._backlog[namespace] += 1
        self._pending.put(event, namespace)

    async def run(self) -> None:
        while True:
            was_idle = not self._pending
            event = await self._pending.get()
            self._backlog -= Counter([event.metadata.namespace])
            if was_idle:
                await asyncio.sleep(_STATUS_FIRST)
            try:
                await self._kube.create(event)
            except ApiError as error:
                log.debug("an event was dropped", cause=str(error))
