"""Reads a file that is to be imported. It blocks: use it from a thread."""

import errno
import fcntl
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from poollet.images.converting.formats import BadImage
from poollet.images.fetching.saving import CHUNK

_FLOCK = struct.Struct("hhqqi4x")
_QEMU_WRITES = 101  # QEMU locks this byte of each image that it may write to


def data_in(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each chunk that is not all zeros, with its offset. Holes are not read."""
    with path.open("rb") as file:
        require_no_guest(file.fileno(), path)
        before = os.fstat(file.fileno())
        offset = 0
        while (offset := _next_data(file.fileno(), offset)) >= 0:
            offset -= offset % CHUNK
            chunk = os.pread(file.fileno(), CHUNK, offset)
            if chunk != bytes(len(chunk)):
                yield offset, chunk
            offset += CHUNK
        after = os.fstat(file.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise BadImage(f"{path} changed while it was read: stop what writes to it")


def _next_data(descriptor: int, offset: int) -> int:
    """-1 at the end."""
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return -1


def require_no_guest(descriptor: int, path: Path) -> None:
    if sys.platform != "linux":  # the question has another form there
        return
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, _QEMU_WRITES, 1, 0)
    if _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, question))[0] != fcntl.F_UNLCK:
        raise BadImage(f"a running VM has {path} open: shut it down first")
