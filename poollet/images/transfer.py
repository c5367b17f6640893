"""An image's files as one stream, without their holes. Every call blocks."""

import struct
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from poollet.base.errors import Transient
from poollet.images.converting.formats import DISK, INITRAMFS, KERNEL
from poollet.images.fetching.local_file import data_in
from poollet.images.fetching.saving import CHUNK, Progress, save_sparse

Read = Callable[[int], bytes]  # it gives fewer bytes only at the stream's end

_FILE = struct.Struct(">16sQ")  # a name and a size; no name ends the stream
_CHUNK = struct.Struct(">QI")  # an offset and a length; no length ends the file
_NAMES = (DISK, KERNEL, INITRAMFS, "base.raw", "base.qcow2")


def packed(files: Mapping[str, Path], progress: Progress) -> Iterator[bytes]:
    for name, path in files.items():
        size = path.stat().st_size
        yield _FILE.pack(name.encode(), size)
        for offset, chunk in data_in(path):
            yield _CHUNK.pack(offset, len(chunk)) + chunk
            progress(name, offset + len(chunk), size)
        yield _CHUNK.pack(0, 0)
    yield _FILE.pack(b"", 0)


def unpack(read: Read, folder: Path, progress: Progress) -> None:
    def exactly(count: int) -> bytes:
        if len(data := read(count)) < count:
            raise Transient("the transfer was cut")
        return data

    def chunks(name: str, size: int) -> Iterator[tuple[int, bytes]]:
        end = 0
        while (place := _CHUNK.unpack(exactly(_CHUNK.size)))[1]:
            offset, length = place
            if length > CHUNK or offset < end or offset + length > size:
                raise Transient("what was sent is no image")
            end = offset + length
            yield offset, exactly(length)
            progress(name, end, size)

    while True:
        padded, size = _FILE.unpack(exactly(_FILE.size))
        if not (name := padded.rstrip(b"\0").decode(errors="replace")):
            return
        if name not in _NAMES or (folder / name).exists():
            raise Transient("what was sent is no image")
        save_sparse(chunks(name, size), folder / name, size)
