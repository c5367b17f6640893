"""Reads and searches a serial log that virtlogd writes and rotates."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import BinaryIO

import msgspec

from poollet.base.files import write_file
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


class _Mark(msgspec.Struct):
    """Field names are the stored format."""

    inode: int = 0  # of the log's file, which keeps it when it is rotated
    offset: int = 0
    found: str = ""  # a text that was there, and may have been rotated away since


def mark_start(mark_file: Path, log: Path) -> None:
    """To be called while the guest is off."""
    mark = _Mark()
    if log.exists():
        facts = log.stat()
        mark = _Mark(facts.st_ino, facts.st_size)
    write_file(mark_file, msgspec.json.encode(mark))


def was_written(text: str, mark_file: Path, log: Path) -> bool:
    mark = _Mark()
    if mark_file.exists():
        mark = msgspec.json.decode(mark_file.read_bytes(), type=_Mark)
    if mark.found == text:
        return True
    if text.encode() not in _output_since(mark, log):
        return False
    mark.found = text
    write_file(mark_file, msgspec.json.encode(mark))
    return True


def output_after(log: Path, then: os.stat_result) -> bytes:
    return _output_since(_Mark(then.st_ino, then.st_size), log)


def append(log: Path, output: bytes) -> None:
    """To be called while the guest is paused."""
    with log.open("ab") as file:
        file.write(output)


def _output_since(mark: _Mark, log: Path) -> bytes:
    """virtlogd keeps a few MiB at most. A migration gives the only file another inode."""
    output = b""
    older = rotated(log)
    for path in [*older, log]:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if os.fstat(file.fileno()).st_ino == mark.inode or not older:
                output = b""
                file.seek(mark.offset)
            output += file.read()
    return output
