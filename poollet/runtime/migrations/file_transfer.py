"""Sends batches of files over the link. Holes stay holes."""

import contextlib
import errno
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import BinaryIO

from poollet.base.files import make_dir, sync
from poollet.base.tasks import in_thread, to_its_end
from poollet.runtime.migrations.link import Link
from poollet.runtime.migrations.messages import Chunk, FilesEnd, FileStart, Message
from poollet.runtime.migrations.vm_files import Batch

Carried = Callable[[int], Awaitable[None]]  # hears of each chunk's size

_CHUNK = 1 << 20


async def send_files(link: Link, batch: Batch, carried: Carried) -> dict[Path, os.stat_result]:
    """Gives how each was when it went."""
    sent = {}
    for name, path in batch.items():
        with await in_thread(_open_to_read, path) as file:
            sent[path] = os.fstat(file.fileno())
            size = sent[path].st_size
            await link.send(FileStart(name, size))
            offset = 0
            while chunk := await in_thread(_next_chunk, file, offset, size):
                await link.send(chunk)
                await carried(len(chunk.data))
                offset = chunk.offset + len(chunk.data)
    await link.send(FilesEnd())
    return sent


async def receive_files(link: Link, place_of: Callable[[str], Path], carried: Carried) -> None:
    """They are on disk when it returns."""
    message = await link.receive(Message)
    while isinstance(message, FileStart):
        path = place_of(message.name)
        with await to_its_end(in_thread(_open_to_write, path, message.size)) as file:
            while isinstance(message := await link.receive(Message), Chunk):
                await in_thread(_write, file, message)
                await carried(len(message.data))
            await in_thread(_finish, file, path)


def _open_to_read(path: Path) -> BinaryIO:
    return path.open("rb", buffering=0)


def _next_chunk(file: BinaryIO, offset: int, size: int) -> Chunk | None:
    while offset < size:
        try:
            offset = file.seek(offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                return None
            raise
        data = file.read(max(0, min(_CHUNK, size - offset)))
        if not data:
            return None
        if data.count(0) < len(data):
            return Chunk(offset, data)
        offset += len(data)
    return None


def _open_to_write(path: Path, size: int) -> BinaryIO:
    make_dir(path.parent)
    path.unlink(missing_ok=True)
    path.touch(0o600)
    with contextlib.ExitStack() as undo:
        file = undo.enter_context(path.open("wb"))
        file.truncate(size)
        undo.pop_all()
    return file


def _write(file: BinaryIO, chunk: Chunk) -> None:
    file.seek(chunk.offset)
    file.write(chunk.data)


def _finish(file: BinaryIO, path: Path) -> None:
    file.flush()
    os.fsync(file.fileno())
    sync(path.parent)
