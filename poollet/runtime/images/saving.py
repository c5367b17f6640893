"""Writes an image's file, without ever taking the last free space from running guests."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from poollet.base.errors import Transient
from poollet.runtime.images.formats import BadImage
from poollet.runtime.images.registry import CHUNK

MAX_FILE = 1 << 40
MOST_PULLS = 16
RESERVE = 256 << 20
_IN_FLIGHT = MOST_PULLS * CHUNK  # what other pulls may write between our look and our write
_ZEROS = bytes(CHUNK)


def save(chunks: Iterable[bytes], path: Path, size: int) -> None:
    """Writes in constant memory, and leaves holes for zeros."""

    def require_room_for(more: int) -> None:
        if shutil.disk_usage(path.parent).free < more + RESERVE + _IN_FLIGHT:
            raise Transient(f"the host has too little free space for its {size >> 20} MiB")

    if size > MAX_FILE:
        raise BadImage("it holds a file of over 1 TiB")
    require_room_for(size)
    with path.open("wb") as file:
        for number, chunk in enumerate(chunks, 1):
            if _ZEROS.startswith(chunk):
                file.seek(len(chunk), os.SEEK_CUR)
            else:
                require_room_for(size - file.tell())  # other pulls and guests write too
                file.write(chunk)
            if number % 32 == 0:  # the disk works meanwhile, and the host's cache is spared
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.truncate()
