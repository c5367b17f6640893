"""Reads a serial log that virtlogd writes and rotates."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import BinaryIO

from poollet.base.tasks import in_thread

_CHUNK = 256 << 10
_LOOK_EVERY = 0.1  # seconds


async def read_log(path: Path, following: Callable[[], bool]) -> AsyncIterator[bytes]:
    """Gives the rotated files, the present one, and new output for as long as `following` says."""
    for older in await in_thread(rotated, path):
        async for chunk in _read(older, lambda: False):
            yield chunk
    while True:
        async for chunk in _read(path, following):
            yield chunk
        if not following():
            return
        await asyncio.sleep(_LOOK_EVERY)


def rotated(path: Path) -> list[Path]:
    """The oldest first."""
    return sorted(path.parent.glob(path.name + ".[0-9]"), reverse=True)


async def _read(path: Path, following: Callable[[], bool]) -> AsyncIterator[bytes]:
    """Ends at the end of the file or, while following, once it is rotated away."""
    with contextlib.suppress(FileNotFoundError), await in_thread(lambda: path.open("rb")) as log:
        while True:
            may_grow = following() and await in_thread(_is_at, log, path)
            while chunk := await in_thread(log.read, _CHUNK):
                yield chunk
            if not may_grow:
                return
            await asyncio.sleep(_LOOK_EVERY)


def _is_at(file: BinaryIO, path: Path) -> bool:
    return os.path.samestat(path.stat(), os.fstat(file.fileno()))
