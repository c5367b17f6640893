"""Waiting for the API."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from poollet.base.repeats import Repeats
from poollet.base.retries import keep_trying
from poollet.kube.errors import ApiError

T = TypeVar("T")
log = structlog.get_logger()


async def patiently(attempt: Callable[[], Awaitable[T]], meanwhile: str) -> T:
    """Tries each second until the API has answered. `meanwhile` is logged with each new cause."""
    repeats = Repeats()

    def backoff_after(error: ApiError) -> float:
        if repeats.is_new(error):
            log.info(meanwhile, cause=str(error))
        return 1

    return await keep_trying(attempt, ApiError, backoff_after)
