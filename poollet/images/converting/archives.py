"""Reads a tar archive from a stream, in bounded memory whatever it holds."""

import bz2
import gzip
import io
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Protocol

from poollet.images.cancellation import Cancellation
from poollet.images.converting.formats import BadImage
from poollet.images.fetching.saving import MAX_FILE

_MAX_ENTRIES = 10_000
_MAX_HEADER = 1 << 20
_MAX_GLOBAL_HEADERS = 8
_MAX_XZ_MEMORY = 20 << 20  # enough for xz's levels up to 7
_BLOCK = 64 << 10
DAMAGE = (tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError, RecursionError)


class Readable(Protocol):
    """A stream of bytes."""

    def read(self, size: int, /) -> bytes: ...


def files_in(
    chunks: Iterator[bytes], cancellation: Cancellation
) -> Iterator[tuple[PurePosixPath, int, Readable]]:
    """The name, size and content of each. It raises one of `DAMAGE` for what is no archive."""
    unpacked = _Unpacked(chunks, cancellation)
    with tarfile.open(fileobj=unpacked, mode="r|", bufsize=_BLOCK) as archive:  # type: ignore[call-overload]
        for _ in range(_MAX_ENTRIES):
            # tarfile reads a header into memory, whatever size it claims, and keeps it.
            entry = archive.next()
            if not entry:
                return
            archive.members.clear()
            if len(archive.pax_headers) > _MAX_GLOBAL_HEADERS:
                raise BadImage("an archive in it has too many global headers")
            if entry.size > MAX_FILE or archive.offset - entry.offset > MAX_FILE:
                raise BadImage("an archive in it has a file of over 1 TiB")
            unpacked.limit = archive.offset + _MAX_HEADER
            if entry.isreg():
                yield PurePosixPath("/", entry.name), entry.size, archive.extractfile(entry)
    raise BadImage("an archive in it has over 10,000 entries")


class _Unpacked:
    """Its unpacked bytes, up to `limit`."""

    def __init__(self, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        self._unpacked = _unpacked(io.BufferedReader(_Stream(chunks), _BLOCK))
        self._cancellation = cancellation
        self._position = 0
        self.limit = _MAX_HEADER

    def read(self, size: int) -> bytes:
        self._cancellation.check()
        if self._position > self.limit:
            raise BadImage("an archive in it has a header of over 1 MiB")
        try:
            data = self._unpacked.read(size)
        except OSError as error:
            if type(error) not in (OSError, gzip.BadGzipFile):
                raise  # it is the download's
            raise ValueError(str(error)) from None
        self._position += len(data)
        return data


def _unpacked(packed: io.BufferedReader) -> Readable:
    """By its content, as media types are often wrong. tarfile's own unpacking has no bound."""
    head = packed.peek(6)
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=packed)
    if head.startswith(b"BZh"):
        return bz2.BZ2File(packed)
    if head.startswith(b"\xfd7zXZ"):
        return _Xz(packed)
    return packed


class _Xz:
    """Unlike `lzma.open`, it refuses a stream that asks for much memory."""

    def __init__(self, packed: Readable) -> None:
        self._packed = packed
        self._decompressor = lzma.LZMADecompressor(memlimit=_MAX_XZ_MEMORY)

    def read(self, size: int) -> bytes:
        while not self._decompressor.eof:
            more = b""
            if self._decompressor.needs_input and not (more := self._packed.read(_BLOCK)):
                break
            if data := self._decompressor.decompress(more, size):
                return data
        return b""


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size
