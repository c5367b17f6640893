"""Image pulls: one for each image, however many VMs wait for it."""

import asyncio
import time
import weakref

import prometheus_client as prometheus

from iri.images import parse_image, shown
from poollet.base.errors import Lasting, Transient, Waiting
from poollet.base.tasks import in_thread
from poollet.images.cache import Image, ImageCache
from poollet.images.paced import pull_at_pace
from poollet.images.saving import MOST_PULLS
from poollet.images.sources import require_allowed_source
from poollet.runtime.operations.operation import Operation, Waiter, Work
from poollet.runtime.operations.runner import Operations

PULLS = prometheus.Histogram(
    "poollet_image_pull_duration_seconds",
    "Image pulls.",
    ["result"],
    buckets=(1, 5, 15, 60, 300, 1800),
)
MOST_FOR_A_TENANT = 12


class Pulls(Work):
    KIND = "pull"

    def __init__(self, cache: ImageCache, operations: Operations) -> None:
        self.cache = cache
        self._operations = operations
        self._turns = asyncio.Semaphore(MOST_PULLS)
        self._tenants_turns = weakref.WeakValueDictionary[str, asyncio.Semaphore]()
        operations.add_kind(self)

    async def image(self, name: str, waiter: Waiter, tenant: str) -> Image:
        """The cached image. Otherwise this raises, and the VM is woken when there is news."""
        reference = parse_image(name)
        try:
            require_allowed_source(reference, self.cache.options)
        except Lasting as refusal:
            raise Lasting(f"image {shown(name)}: {refusal}") from None
        if image := await in_thread(self.cache.find, reference):
            return image
        pull = await self._operations.join(self.KIND, str(reference), waiter, tenant)
        if pull.problem:
            raise Transient(f"image {shown(name)}: {pull.problem}")
        raise Waiting(f"pulling image {shown(name)}")

    async def leave(self, name: str, waiter: Waiter) -> None:
        await self._operations.leave(self.KIND, str(parse_image(name)), waiter)

    async def is_done(self, operation: Operation) -> bool:
        """`poollet image import` or `pull` may bring the image too, and tell nobody."""
        try:
            return bool(await in_thread(self.cache.find, parse_image(operation.subject)))
        except (OSError, ValueError):
            return False

    async def attempt(self, operation: Operation) -> None:
        own_turns = self._tenants_turns.setdefault(
            operation.tenant, asyncio.Semaphore(MOST_FOR_A_TENANT)
        )
        async with own_turns, self._turns:
            started = time.monotonic()
            result = "failed"
            try:
                await self._download(operation)
                result = "done"
            finally:
                PULLS.labels(result).observe(time.monotonic() - started)

    async def _download(self, operation: Operation) -> None:
        def note_progress(_: str, done: int, total: int) -> None:
            operation.bytes_done = done
            operation.bytes_total = total

        await pull_at_pace(self.cache, parse_image(operation.subject), note_progress)
