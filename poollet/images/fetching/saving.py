"""Writes an image's file, without ever taking the last free space from running guests."""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from poollet.base.errors import Transient
from poollet.base.tasks import AnyCoroutine, first_of, in_thread
from poollet.base.text import quantity
from poollet.images.converting.formats import BadImage

CHUNK = 1 << 20
MAX_FILE = 1 << 40
MOST_PULLS = 16
RESERVE = 256 << 20
_IN_FLIGHT = MOST_PULLS * CHUNK  # what other pulls may write between our look and our write
_LOOK_EVERY = 0.1  # seconds
_ZEROS = bytes(CHUNK)
_TOO_LARGE = "it holds a file of over 1 TiB"


Progress = Callable[[str, int, int], None]  # what, bytes done, bytes in all or 0


def silently(what: str, done: int, total: int) -> None:
    """A `Progress` for work that nobody watches."""


def save(chunks: Iterable[bytes], path: Path, size: int, largest: int = MAX_FILE) -> None:
    """Writes in constant memory, and leaves holes for zeros. A size that is not known is 0."""
    if size > largest:
        raise BadImage(_TOO_LARGE)
    require_space(path.parent, for_bytes=size)
    with path.open("wb") as file:
        for number, chunk in enumerate(chunks, 1):
            if _ZEROS.startswith(chunk):
                file.seek(len(chunk), os.SEEK_CUR)
            else:
                # Other pulls and guests write too.
                require_space(path.parent, for_bytes=max(0, size - file.tell()))
                file.write(chunk)
            if file.tell() > largest:
                raise BadImage(_TOO_LARGE)
            if number % 32 == 0:  # the disk works meanwhile, and the host's cache is spared
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.truncate()


def save_sparse(data: Iterable[tuple[int, bytes]], path: Path, size: int) -> None:
    """Writes each chunk at its offset, and leaves holes between them."""
    if size > MAX_FILE:
        raise BadImage(_TOO_LARGE)
    with path.open("wb") as file:
        for offset, chunk in data:
            require_space(path.parent, for_bytes=0)
            file.seek(offset)
            file.write(chunk)
        file.truncate(size)


def require_space(folder: Path, for_bytes: int) -> None:
    if shutil.disk_usage(folder).free < for_bytes + RESERVE + _IN_FLIGHT:
        raise Transient("the host has too little free space for it")


def require_space_to_merge(folder: Path, for_bytes: int) -> None:
    """A merge ends by freeing space, so a small one may use the reserve."""
    needed = for_bytes + min(for_bytes + CHUNK, RESERVE)
    if shutil.disk_usage(folder).free < needed:
        raise Transient(f"giving a snapshot's space back needs {quantity(needed)} of free space")


async def within_reserve(folder: Path, job: AnyCoroutine) -> None:
    """Runs a program that writes there, and ends it before it has taken the guests' last space."""

    async def watch() -> None:
        while True:
            await in_thread(require_space, folder, for_bytes=0)
            await asyncio.sleep(_LOOK_EVERY)

    await first_of(job, watch())
