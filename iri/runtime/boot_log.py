"""Reads a serial log that virtlogd writes and rotates."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

_CHUNK = 256 << 10


async def read_log(path: Path, following: Callable[[], bool]) -> AsyncIterator[bytes]:
    for older in sorted(path.parent.glob(path.name + ".[0-9]"), reverse=True):
        async for chunk in _read(older, lambda: False):
            yield chunk
    while True:
        async for chunk in _read(path, following):
            yield chunk
        if not following():
            return
        await asyncio.sleep(0.1)


async def _read(path: Path, following: Callable[[], bool]) -> AsyncIterator[bytes]:
    """Ends at the end of the file or, while following, once it is rotated away."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as log:
        while True:
            current = following() and os.path.samestat(path.stat(), os.fstat(log.fileno()))
            while chunk := log.read(_CHUNK):
                yield chunk
            if not current:
                return
            await asyncio.sleep(0.1)
