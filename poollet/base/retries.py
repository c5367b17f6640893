"""Trying again, with a back-off."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

from poollet.base.errors import describe, is_lasting

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def doubled(failures: int, first: float, longest: float) -> float:
    """A delay that doubles with each failure. Its jitter keeps hosts from returning all at once."""
    delay = first * 2.0 ** min(failures - 1, 30)
    return min(delay, longest) * random.uniform(0.8, 1.0)


class Backoff:
    """Counts failures in a row, and gives the delay that is due after each.

    Lasting failures are counted apart from others, as an API server that returns from an outage
    denies everything for a moment.
    """

    def __init__(self, first: float, longest: float, longest_if_lasting: float) -> None:
        self._first = first
        self._longest = longest
        self._longest_if_lasting = longest_if_lasting
        self._passing = 0
        self._lasting = 0

    def backoff_after(self, error: Exception) -> float:
        if is_lasting(error):
            self._lasting += 1
            return doubled(self._lasting, self._first, self._longest_if_lasting)
        self._passing += 1
        return doubled(self._passing, self._first, self._longest)

    def reset(self) -> None:
        self._passing = 0
        self._lasting = 0


async def keep_trying(
    work: Callable[[], Awaitable[T]],
    despite: type[E],
    backoff_after: Callable[[E], float],
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> T:
    """Calls `work` until it returns. `backoff_after` hears of each failure, and gives the delay."""

    async def attempt() -> T:
        return await work()

    def wait(state: tenacity.RetryCallState) -> float:
        assert state.outcome
        error = state.outcome.exception()
        assert isinstance(error, despite)
        return backoff_after(error)

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(despite), wait=wait, sleep=sleep
    )
    return await retrying(attempt)


class Repeats:
    """Remembers the last error, so that one that repeats is logged once."""

    def __init__(self) -> None:
        self._last = ""

    def is_new(self, error: BaseException) -> bool:
        text = describe(error)
        is_new = text != self._last
        self._last = text
        return is_new

    def forget(self) -> None:
        self._last = ""
