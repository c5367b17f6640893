"""What Machines have used in the last half hour, sampled while their user has the console open."""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict, deque

from poollet.api.meta import Key
from poollet.base.errors import Fatal, Transient
from poollet.base.tasks import cancel
from poollet.client.hosts.load import loads_between, sample
from poollet.client.session import Session

# In seconds.
_AT_FIRST = 2.0
_EVERY = 10.0
_SPAN = 1800.0
# The time, and then as in `Load`: CPUs, memory, disk read and write, network in and out.
Point = tuple[float, float, int, int, int, int, int]


class History:
    """It begins at the first `keep_sampling`, and goes on for a while after the last."""

    def __init__(self, session: Session, namespace: str) -> None:
        self._session = session
        self._namespace = namespace
        self._points: defaultdict[Key, deque[Point]] = defaultdict(deque)
        self._until = 0.0
        self._task: asyncio.Task[None] | None = None

    def of(self, key: Key) -> list[Point]:
        return list(self._points.get(key, ()))

    def keep_sampling(self) -> None:
        self._until = time.monotonic() + _SPAN
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._task:
            cancel(self._task)

    async def _run(self) -> None:
        before = None
        pauses = itertools.chain([_AT_FIRST] * 3, itertools.repeat(_EVERY))
        while time.monotonic() < self._until:
            with contextlib.suppress(Fatal, Transient):
                after = await sample(self._session, self._namespace)
                now = time.time()
                for load in loads_between(before or after, after):
                    disk = load.disk_read, load.disk_write
                    point = now, load.cpus, load.memory, *disk, load.network_in, load.network_out
                    self._points[Key(load.namespace, load.name)].append(point)
                self._forget_before(now - _SPAN)
                before = after
            await asyncio.sleep(next(pauses))

    def _forget_before(self, moment: float) -> None:
        for key, points in list(self._points.items()):
            while points and points[0][0] < moment:
                points.popleft()
            if not points:
                del self._points[key]
