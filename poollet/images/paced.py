"""Pulls an image from the event loop, and gives up on a source that crawls."""

import asyncio
import time

from iri.images import ImageName
from poollet.base.errors import Lasting, Transient, describe
from poollet.base.tasks import in_thread
from poollet.images.cache import Image, ImageCache
from poollet.images.cancellation import Cancellation
from poollet.images.fetching.saving import Progress

TIMEOUT = 60.0  # seconds for each MiB
DEADLINE = 6 * 3600.0
_MEASURE_EVERY = 0.25


async def pull_at_pace(cache: ImageCache, reference: ImageName, progress: Progress) -> Image:
    started = time.monotonic()
    last_progress = started
    cancellation = Cancellation()

    def note_progress(what: str, done: int, total: int) -> None:
        nonlocal last_progress
        last_progress = time.monotonic()
        progress(what, done, total)

    async def check_pace() -> None:
        while True:
            await asyncio.sleep(TIMEOUT / 10)
            if time.monotonic() - last_progress > TIMEOUT:
                cancellation.cancel("it comes at less than 1 MiB a minute")
            if time.monotonic() - started > DEADLINE:
                cancellation.cancel("it takes over 6 hours")

    async def check_size() -> None:
        while cache.limit is not None:
            await asyncio.sleep(_MEASURE_EVERY)
            try:
                await in_thread(cache.require_within_limit)
            except Lasting as refusal:
                cancellation.cancel(str(refusal))

    checks = [asyncio.create_task(check()) for check in (check_pace, check_size)]
    try:
        return await in_thread(cache.pull, reference, note_progress, cancellation)
    except OSError as error:  # such as a full disk, which may soon pass
        raise Transient(describe(error)) from None
    except asyncio.CancelledError:
        cancellation.cancel("nothing waits for it any more")  # or its thread would go on
        raise
    finally:
        for check in checks:
            check.cancel()
