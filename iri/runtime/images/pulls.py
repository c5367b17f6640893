"""Pulls in the background: one for each image, however many machines wait for it."""

import asyncio
import contextlib
import itertools
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import prometheus_client as prometheus

from iri.base.controller import backoff
from iri.base.errors import Lasting, Transient, describe
from iri.base.tasks import in_thread
from iri.runtime.driver import Waiting
from iri.runtime.images.cache import Image, ImageCache
from iri.runtime.images.cancellation import Cancellation
from iri.runtime.images.reference import Reference
from iri.runtime.images.saving import MOST_PULLS

PULLS = prometheus.Histogram(
    "poollet_image_pull_duration_seconds",
    "Image pulls.",
    ["result"],
    buckets=(1, 5, 15, 60, 300, 1800),
)
MOST_FOR_A_TENANT = 12
PATIENCE = 60.0  # for each MiB
DEADLINE = 6 * 3600.0
_LOOK_EVERY = 2.0


class Waiter(NamedTuple):
    machine_id: str
    volume: str


@dataclass
class _Pull:
    waiters: set[Waiter] = field(default_factory=set)
    cancellation: Cancellation = field(default_factory=Cancellation)
    problem: str = ""
    task: asyncio.Task[None] = field(init=False)


class Pulls:
    """A pull is tried again for as long as a volume waits for it, and no longer."""

    def __init__(self, cache: ImageCache, wake: Callable[[str], None]) -> None:
        self.cache = cache
        self._wake = wake
        self._pulls: dict[Reference, _Pull] = {}
        self._turns = asyncio.Semaphore(MOST_PULLS)
        self._tenants_turns = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    def image(self, name: str, waiter: Waiter, tenant: str) -> Image:
        """The cached image. Otherwise this raises, and the machine is woken when there is news."""
        reference = Reference.parse(name)
        if image := self.cache.find(reference):
            return image
        if reference not in self._pulls:
            pull = self._pulls[reference] = _Pull()
            pull.task = asyncio.create_task(self._keep_trying(reference, pull, tenant))
        pull = self._pulls[reference]
        pull.waiters.add(waiter)
        if pull.problem:  # also during the next try, so that the condition stays steady
            raise Transient(f"image {name}: {pull.problem}")
        raise Waiting(f"pulling image {name}")

    def leave(self, name: str, waiter: Waiter) -> None:
        reference = Reference.parse(name)
        if pull := self._pulls.get(reference):
            pull.waiters.discard(waiter)
            if not pull.waiters:
                del self._pulls[reference]
                pull.cancellation.cancel("nothing waits for it any more")
                pull.task.cancel()

    async def _keep_trying(self, reference: Reference, pull: _Pull, tenant: str) -> None:
        own_turns = self._tenants_turns.setdefault(tenant, asyncio.Semaphore(MOST_FOR_A_TENANT))
        for failures in itertools.count(1):
            try:
                async with own_turns, self._turns:
                    await self._try(reference, pull)
                break
            except Exception as error:
                pull.problem = describe(error)
                rest = backoff(failures, 1, 300 if isinstance(error, Lasting) else 30)
            self._wake_waiters(pull)
            if await self._arrives_within(rest, reference):
                break
        if self._pulls.get(reference) is pull:
            del self._pulls[reference]
        self._wake_waiters(pull)

    async def _try(self, reference: Reference, pull: _Pull) -> None:
        started = moved = time.monotonic()
        cancellation = pull.cancellation = Cancellation()

        def progress(*_: object) -> None:
            nonlocal moved
            moved = time.monotonic()

        async def check_pace() -> None:
            while True:
                await asyncio.sleep(PATIENCE / 10)
                if time.monotonic() - moved > PATIENCE:
                    cancellation.cancel("it comes at less than 1 MiB a minute")
                if time.monotonic() - started > DEADLINE:
                    cancellation.cancel("it takes over 6 hours")

        pace = asyncio.create_task(check_pace())
        result = "failed"
        try:
            await in_thread(lambda: self.cache.pull(reference, progress, cancellation))
            result = "done"
        finally:
            pace.cancel()
            PULLS.labels(result).observe(time.monotonic() - started)

    async def _arrives_within(self, seconds: float, reference: Reference) -> bool:
        """By `poollet image import` or `pull`, which tell nobody."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _LOOK_EVERY))
            with contextlib.suppress(OSError, ValueError):
                if self.cache.find(reference):
                    return True
        return False

    def _wake_waiters(self, pull: _Pull) -> None:
        for waiter in pull.waiters:
            self._wake(waiter.machine_id)
