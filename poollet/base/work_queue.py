"""The work queue and the loop that every reconciler runs on."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import prometheus_client as prometheus
import structlog

from poollet.base.errors import Fatal, Stale, Transient, describe
from poollet.base.retries import Backoff, Repeats
from poollet.base.tasks import together

T = TypeVar("T")


K = TypeVar("K", bound=Hashable)
log = structlog.get_logger()

RECONCILES = prometheus.Counter(
    "poollet_reconciles", "Finished reconciles.", ["controller", "result"]
)
DURATION = prometheus.Histogram(
    "poollet_reconcile_duration_seconds", "Time that a reconcile took.", ["controller"]
)
DEPTH = prometheus.Gauge("poollet_queue_depth", "Keys that wait for a worker.", ["controller"])

_SLOW = 1.0  # seconds
_SLOW_ONES = 24  # how many slow reconciles may go on beside the others


class FairQueue(Generic[T]):
    """A queue in which groups take turns, so that a long line in one delays no other."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, deque[T]] = {}  # the next group to be served comes first
        self._waiting = asyncio.Semaphore(0)

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def put(self, item: T, group: Hashable) -> None:
        self._lines.setdefault(group, deque()).append(item)
        self._waiting.release()

    async def get(self) -> T:
        await self._waiting.acquire()
        group = next(iter(self._lines))
        line = self._lines.pop(group)
        item = line.popleft()
        if line:
            self._lines[group] = line
        return item


class WorkQueue(Generic[K]):
    """Calls `reconcile` for queued keys: a key waits once, and is never worked on twice at a time.

    `reconcile` returns the seconds after which it wants to run again, or None. When it raises,
    it is tried again with back-off; `Fatal` ends the queue.

    With `group_of`, the groups of keys take turns, and a reconcile that is slow no longer counts
    among the `workers`.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        workers: int = 1,
        group_of: Callable[[K], Hashable] | None = None,
    ) -> None:
        self.name = name
        self._reconcile = reconcile
        self._group_of = group_of or (lambda _: None)
        self._turns = asyncio.Semaphore(workers)
        self._workers = workers + _SLOW_ONES if group_of else workers
        self._ready: FairQueue[K] = FairQueue()
        self._wanted: set[K] = set()
        self._started: dict[K, float] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._backoffs: defaultdict[K, Backoff] = defaultdict(_new_backoff)
        self._repeats: defaultdict[K, Repeats] = defaultdict(Repeats)
        DEPTH.labels(name).set_function(self._ready.__len__)

    def enqueue(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._started:
                self._ready.put(key, self._group_of(key))

    def busy_for(self) -> float:
        """The age in seconds of the oldest reconcile in flight."""
        now = asyncio.get_running_loop().time()
        return now - min(self._started.values(), default=now)

    async def run(self) -> None:
        try:
            await together(*(self._work() for _ in range(self._workers)))
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            with contextlib.ExitStack() as turn:  # which gives the turn back only once
                await self._turns.acquire()
                turn.callback(self._turns.release)
                key = await self._ready.get()
                give_back_if_slow = loop.call_later(_SLOW, turn.close)
                turn.callback(give_back_if_slow.cancel)
                await self._take(key)
            await asyncio.sleep(0)  # a reconcile that never waits must not starve the loop

    async def _take(self, key: K) -> None:
        loop = asyncio.get_running_loop()
        self._wanted.remove(key)
        self._started[key] = loop.time()
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(**{self.name: str(key)})
        again_in = await self._attempt(key)
        DURATION.labels(self.name).observe(loop.time() - self._started.pop(key))
        if key in self._wanted:
            self._ready.put(key, self._group_of(key))
        elif again_in is not None:
            self._timers[key] = loop.call_later(again_in, self.enqueue, key)

    async def _attempt(self, key: K) -> float | None:
        try:
            again_in = await self._reconcile(key)
        except Fatal:
            raise
        except Exception as error:
            self._report(key, error)
            return self._backoffs[key].backoff_after(error)
        RECONCILES.labels(self.name, "done").inc()
        self._backoffs.pop(key, None)
        self._repeats.pop(key, None)
        return again_in

    def _report(self, key: K, error: Exception) -> None:
        stale = isinstance(error, Stale)
        RECONCILES.labels(self.name, "stale" if stale else "failed").inc()
        if not stale and self._repeats[key].is_new(error):
            is_bug = not isinstance(error, Transient)
            log.warning("will retry", cause=describe(error), exc_info=is_bug)


def _new_backoff() -> Backoff:
    return Backoff(first=0.02, longest=4, longest_if_lasting=300)
