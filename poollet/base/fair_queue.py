"""A queue in which groups take turns, so that a long line in one delays no other."""

import asyncio
from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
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
