"""Trying the API again: when a watch fails, after a conflict, and until it first answers."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from poollet.api.meta import Object
from poollet.base.errors import Lasting, Stale, Transient, describe
from poollet.base.retries import Backoff, Repeats, keep_trying
from poollet.kube.errors import ApiError, Conflict, Throttled

log = structlog.get_logger()
T = TypeVar("T")


class WatchFailures:
    """Logs a watch's failures, and gives its back-off."""

    def __init__(self, kind: type[Object]) -> None:
        self._kind = kind
        # No edit can wake a watch that backs off, so it never does for long.
        self._backoff = Backoff(first=0.2, longest=4, longest_if_lasting=30)
        self._repeats = Repeats()

    def backoff_after(self, error: Exception, *, can_wait: bool) -> float:
        """Logs the failure if it is new. A watch `can_wait` if its users are served meanwhile."""
        if not isinstance(error, Stale) and self._repeats.is_new(error):
            bug = None if isinstance(error, Transient) else error
            log.warning(f"can't watch {self._kind.PLURAL}", cause=describe(error), exc_info=bug)
        if isinstance(error, Throttled) and can_wait:
            error = Lasting()
        # Anywhere in the pause, since all hosts lose the API at the same moment.
        return self._backoff.backoff_after(error) * random.random()

    def reset(self) -> None:
        self._backoff.reset()
        self._repeats.forget()


async def despite_conflicts(attempt: Callable[[], Awaitable[T]]) -> T:
    """`attempt` must read anew what it writes."""
    return await keep_trying(attempt, Conflict, backoff_after=lambda _: 0.05)


async def patiently(attempt: Callable[[], Awaitable[T]], meanwhile: str) -> T:
    """Tries each second until the API has answered. `meanwhile` is logged with each new cause."""
    repeats = Repeats()

    def backoff_after(error: ApiError) -> float:
        if repeats.is_new(error):
            log.info(meanwhile, cause=str(error))
        return 1

    return await keep_trying(attempt, ApiError, backoff_after)
