"""Reading a Secret that the controller has yet to grant this host."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from poollet.base.retries import Backoff, keep_trying
from poollet.kube.errors import Denied

T = TypeVar("T")
_UNTIL_GRANTED = 5.0  # seconds


async def once_granted(read: Callable[[], Awaitable[T]]) -> T:
    """The controller hears of a new Machine when we do, so its grant is a moment away."""
    deadline = time.monotonic() + _UNTIL_GRANTED
    backoff = Backoff(first=0.01, longest=0.5, longest_if_lasting=0.5)

    def backoff_after(error: Denied) -> float:
        if time.monotonic() > deadline:
            raise Denied(f"the controller has not granted it to this host: {error}")
        return backoff.backoff_after(error)

    return await keep_trying(read, Denied, backoff_after)
