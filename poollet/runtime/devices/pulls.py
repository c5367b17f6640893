"""Image pulls: one for each image, however many VMs wait for it."""

import asyncio
import time
import weakref

import prometheus_client as prometheus

from iri.images import parse_image, shown
from poollet.base.errors import Lasting, Transient, Waiting, describe
from poollet.base.retries import Backoff, keep_trying
from poollet.base.tasks import in_thread
from poollet.images.cache import Image, ImageCache
from poollet.images.fetching.saving import MOST_PULLS
from poollet.images.fetching.sources import require_allowed_source
from poollet.images.paced import pull_at_pace
from poollet.runtime.jobs import Job, Jobs, Waiter

PULLS = prometheus.Histogram(
    "poollet_image_pull_duration_seconds",
    "Image pulls.",
    ["result"],
    buckets=(1, 5, 15, 60, 300, 1800),
)
MOST_FOR_A_TENANT = 12
_LOOK_EVERY = 2.0  # seconds between looks, during a back-off, at whether the image has come


class Pulls:
    """Pulls an image for as long as a VM waits for it."""

    def __init__(self, cache: ImageCache, jobs: Jobs) -> None:
        self.cache = cache
        self._jobs = jobs
        self._turns = asyncio.Semaphore(MOST_PULLS)
        self._tenants_turns = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    async def image(self, name: str, waiter: Waiter, tenant: str) -> Image:
        """The cached image. Otherwise this raises, and the VM is woken when the pull gets on."""
        reference = parse_image(name)
        try:
            require_allowed_source(reference, self.cache.options)
        except Lasting as refusal:
            raise Lasting(f"image {shown(name)}: {refusal}") from None
        if image := await in_thread(self.cache.find, reference):
            return image
        pull = self._jobs.start("pull", str(reference), lambda job: self._pull(job, tenant))
        pull.waiters.add(waiter)
        if pull.problem:
            raise Transient(f"image {shown(name)}: {pull.problem}")
        raise Waiting(f"pulling image {shown(name)}")

    def leave(self, name: str, waiter: Waiter) -> None:
        """A pull is cancelled when its last waiter leaves."""
        if pull := self._jobs.find("pull", str(parse_image(name))):
            pull.waiters.discard(waiter)
            if not pull.waiters:
                self._jobs.stop(pull)

    async def _pull(self, job: Job, tenant: str) -> None:
        backoff = Backoff(first=1, longest=30, longest_if_lasting=300)

        def backoff_after(error: Exception) -> float:
            job.problem = describe(error)
            self._jobs.wake_waiters(job)
            return backoff.backoff_after(error)

        async def back_off(seconds: float) -> None:
            end = time.monotonic() + seconds
            while time.monotonic() < end and not await self._is_cached(job):
                await asyncio.sleep(min(end - time.monotonic(), _LOOK_EVERY))

        await keep_trying(
            lambda: self._attempt(job, tenant), Exception, backoff_after, sleep=back_off
        )

    async def _is_cached(self, job: Job) -> bool:
        """`poollet image import` or `pull` may bring the image too, and tell nobody."""
        try:
            return bool(await in_thread(self.cache.find, parse_image(job.subject)))
        except (OSError, ValueError):
            return False

    async def _attempt(self, job: Job, tenant: str) -> None:
        def note_progress(_: str, done: int, total: int) -> None:
            job.bytes_done = done
            job.bytes_total = total

        if await self._is_cached(job):
            return
        own_turns = self._tenants_turns.setdefault(tenant, asyncio.Semaphore(MOST_FOR_A_TENANT))
        async with own_turns, self._turns:
            started = time.monotonic()
            result = "failed"
            try:
                await pull_at_pace(self.cache, parse_image(job.subject), note_progress)
                result = "done"
            finally:
                PULLS.labels(result).observe(time.monotonic() - started)
