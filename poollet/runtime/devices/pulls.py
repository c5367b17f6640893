"""Image pulls: one for each image, however many VMs wait for it."""

import asyncio
import time
import weakref

import prometheus_client as prometheus

from iri.images import ImageName, parse_image, shown
from poollet.base.errors import Lasting, Transient, Waiting, describe
from poollet.base.retries import Backoff, keep_trying
from poollet.base.tasks import in_thread
from poollet.images.cache import Image, ImageCache
from poollet.images.fetching.saving import MOST_PULLS
from poollet.images.fetching.sources import require_allowed_source
from poollet.images.paced import pull_at_pace
from poollet.runtime.jobs import Job, Jobs, Waiter
from poollet.runtime.tenants.tenants import Tenants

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

    def __init__(self, cache: ImageCache, jobs: Jobs, tenants: Tenants) -> None:
        self.cache = cache
        self._jobs = jobs
        self._tenants = tenants
        self._turns = asyncio.Semaphore(MOST_PULLS)
        self._tenants_turns = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    async def image(self, name: str, waiter: Waiter, namespace: str) -> Image:
        """The cached image. Otherwise this raises, and the VM is woken when the pull gets on."""
        reference = parse_image(name)
        cache = self._tenants.cache_for(namespace, reference)
        self._leave(_subject(reference, "" if cache.tenant else namespace), waiter)
        try:
            require_allowed_source(reference, cache.options, cache.tenant)
        except Lasting as refusal:
            raise Lasting(f"image {shown(name)}: {refusal}") from None
        if image := await in_thread(cache.find_current, reference):
            return image
        subject = _subject(reference, cache.tenant)
        pull = self._jobs.start("pull", subject, lambda job: self._pull(job, reference, namespace))
        pull.waiters.add(waiter)
        if pull.problem:
            raise Transient(f"image {shown(name)}: {pull.problem}")
        raise Waiting(f"pulling image {shown(name)}")

    def leave(self, name: str, waiter: Waiter, namespace: str) -> None:
        """A pull is cancelled when its last waiter leaves."""
        for tenant in ("", namespace):
            self._leave(_subject(parse_image(name), tenant), waiter)

    def _leave(self, subject: str, waiter: Waiter) -> None:
        pull = self._jobs.find("pull", subject)
        if pull and waiter in pull.waiters:
            pull.waiters.discard(waiter)
            if not pull.waiters:
                self._jobs.stop(pull)

    async def _pull(self, job: Job, reference: ImageName, namespace: str) -> None:
        backoff = Backoff(first=1, longest=30, longest_if_lasting=300)
        is_the_operators = not self._tenants.cache_for(namespace, reference).tenant

        def cache() -> ImageCache:
            return self.cache if is_the_operators else self._tenants.cache_for(namespace, reference)

        def backoff_after(error: Exception) -> float:
            job.problem = describe(error)
            self._jobs.wake_waiters(job)
            return backoff.backoff_after(error)

        async def back_off(seconds: float) -> None:
            end, had = time.monotonic() + seconds, cache().limit or 0
            while time.monotonic() < end and not await _is_cached(cache(), reference):
                await asyncio.sleep(min(end - time.monotonic(), _LOOK_EVERY))
                if (cache().limit or 0) > had:  # its quota has more space
                    return

        await keep_trying(
            lambda: self._attempt(job, cache(), reference, namespace),
            Exception,
            backoff_after,
            sleep=back_off,
        )

    async def _attempt(
        self, job: Job, cache: ImageCache, reference: ImageName, namespace: str
    ) -> None:
        def note_progress(_: str, done: int, total: int) -> None:
            job.bytes_done = done
            job.bytes_total = total

        if await _is_cached(cache, reference):
            return
        own_turns = self._tenants_turns.setdefault(namespace, asyncio.Semaphore(MOST_FOR_A_TENANT))
        async with own_turns, self._turns:
            started = time.monotonic()
            result = "failed"
            try:
                await pull_at_pace(cache, reference, note_progress)
                result = "done"
            finally:
                PULLS.labels(result).observe(time.monotonic() - started)


def _subject(reference: ImageName, tenant: str) -> str:
    return f"{reference}#{tenant}" if tenant else str(reference)


async def _is_cached(cache: ImageCache, reference: ImageName) -> bool:
    """`poollet image import` or `pull` may bring the image too, and tell nobody."""
    try:
        return bool(await in_thread(cache.find_current, reference))
    except (Transient, OSError, ValueError):
        return False
