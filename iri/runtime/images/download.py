"""Fills a folder with an image's disk, kernel and initramfs."""

import io
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

import msgspec

from iri.runtime.images.formats import BadImage, inspect
from iri.runtime.images.registry import CHUNK, Descriptor, Manifest, Repository, decode

Progress = Callable[[str, int, int], None]  # what, bytes done, bytes in all

DISK, KERNEL, INITRAMFS = "disk", "kernel", "initramfs"
MAX_FILE = 1 << 40
_SPARE_SPACE = 256 << 20  # a pull must not take the last bytes from running guests
_MAX_ARCHIVE_ENTRIES = 10_000
_MAX_ARCHIVE_HEADER = 1 << 20
_ZEROS = bytes(CHUNK)

_IRONCORE = "application/vnd.ironcore.image."
_LAYERS = {
    DISK: ("rootfs", "rootfs.v1alpha1.rootfs", "squashfs"),
    KERNEL: ("kernel", "vmlinuz.v1alpha1.vmlinuz"),
    INITRAMFS: ("initramfs", "initramfs.v1alpha1.initramfs"),
}


class _Config(msgspec.Struct, rename="camel"):
    command_line: str = ""


def download(repository: Repository, manifest: Manifest, into: Path, progress: Progress) -> str:
    """Gives the kernel's command line."""

    def chunks(name: str, layer: Descriptor) -> Iterator[bytes]:
        done = 0
        for chunk in repository.blob(layer):
            done += len(chunk)
            progress(name, done, layer.size)
            yield chunk

    def fetch(name: str) -> bool:
        by_type = {layer.media_type: layer for layer in manifest.layers}
        for suffix in _LAYERS[name]:
            if layer := by_type.get(_IRONCORE + suffix):
                save(chunks(name, layer), into / name, layer.size)
                return True
        return False

    if not any(layer.media_type.startswith(_IRONCORE) for layer in manifest.layers):
        # A containerDisk. Later layers hide earlier ones.
        for layer in reversed(manifest.layers):
            if _extract_disk(chunks(DISK, layer), into / DISK):
                return ""
        raise BadImage("it is neither an IronCore image nor a containerDisk with a file in /disk")
    if fetch(DISK) and inspect(into / DISK).partitioned:
        return ""
    if not fetch(KERNEL):
        return ""
    fetch(INITRAMFS)
    if not manifest.config:
        return ""
    return decode(repository.document(manifest.config), _Config).command_line


def save(chunks: Iterable[bytes], path: Path, size: int) -> None:
    """Writes in constant memory, and leaves holes for zeros."""
    if size > MAX_FILE:
        raise BadImage("it holds a file of over 1 TiB")
    if size + _SPARE_SPACE > shutil.disk_usage(path.parent).free:
        raise BadImage(f"the host has too little free space for its {size >> 20} MiB")
    with path.open("wb") as file:
        for number, chunk in enumerate(chunks, 1):
            if _ZEROS.startswith(chunk):
                file.seek(len(chunk), os.SEEK_CUR)
            else:
                file.write(chunk)
            if number % 32 == 0:  # the disk works meanwhile, and the host's cache is spared
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.truncate()


def _extract_disk(chunks: Iterator[bytes], path: Path) -> bool:
    """Only the content of one regular file is taken: no name in the archive becomes a path."""
    found = False
    try:
        stream = io.BufferedReader(_Stream(chunks), CHUNK)
        with tarfile.open(fileobj=stream, mode="r|*", tarinfo=_BoundedEntry) as archive:
            for number, entry in enumerate(archive):
                name = PurePosixPath("/", entry.name)
                if number > _MAX_ARCHIVE_ENTRIES or entry.size > MAX_FILE:
                    raise BadImage("a layer has over 10,000 entries, or a file of over 1 TiB")
                if entry.isreg() and str(name.parent) == "/disk" and name.name[0] != ".":
                    content = archive.extractfile(entry) or io.BytesIO()
                    save(iter(lambda: content.read(CHUNK), b""), path, entry.size)  # noqa: B023
                    found = True
                    break
    except (tarfile.TarError, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise BadImage(f"a layer is no tar or tar.gz archive ({error})") from None
    for _ in chunks:  # the digest is checked at the end
        pass
    return found


class _BoundedEntry(tarfile.TarInfo):
    """tarfile reads a long name or an extended header into memory, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isreg() and self.size > _MAX_ARCHIVE_HEADER:
            raise BadImage("a layer has a header of over 1 MiB")
        return super()._proc_member(archive)  # type: ignore[misc,no-any-return]


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
