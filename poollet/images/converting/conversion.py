"""Turns a disk as people find it into a raw or qcow2 one. It blocks: use it from a thread."""

import os
import re
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from poollet.images.cancellation import Cancellation
from poollet.images.converting import ova
from poollet.images.converting.archives import Readable
from poollet.images.converting.confinement import confined
from poollet.images.converting.formats import BadImage, wrapping_of
from poollet.images.disks import qemu_img_on, require_all_extents
from poollet.images.fetching.saving import CHUNK, Progress, require_space, save

_MOST_WRAPPINGS = 4  # such as a compressed OVA that holds a compressed VMDK
_GZIP_WARNS = 2  # of bytes after its stream, such as OpenWrt's signature
_WRITTEN_BETWEEN_LOOKS = 64 << 20  # at most, by qemu-img
_SECTOR = 512
_VHD_FIXED = 2
_VHD_DIFFERENCING = 4
_VMDK_HEADER = struct.Struct("<12xQ8xQ")  # its capacity, and where its descriptor is
_VMDK_DESCRIPTOR = 20 * _SECTOR
_REFERS = "that refers to another file, which is refused: export it as one whole file"


def convert(disk: Path, progress: Progress, cancellation: Cancellation) -> None:
    """Replaces the file. One that is raw or qcow2 already, or of an unknown kind, stays."""
    result = disk.with_name("converted")

    def report() -> None:
        cancellation.check()
        written = result.stat().st_size if result.exists() else 0
        progress("unpacking", written, 0)

    for _ in range(_MOST_WRAPPINGS):
        wrapping = wrapping_of(_read(disk, 0, _SECTOR))
        if not wrapping:
            _cut_footer_of_fixed_vhd(disk)
            return
        if wrapping in ("gzip", "xz", "zstd"):
            save(decompressed(wrapping, disk, report), result, size=0)
        elif wrapping == "tar":
            ova.extract_disk(disk, result, lambda file: _chunks(file, report), cancellation)
        else:
            _require_one_file(wrapping, disk)
            require_all_extents(disk, wrapping)
            _to_raw(wrapping, disk, result, report)
        result.replace(disk)


def decompressed(program: str, packed: Path, report: Callable[[], None]) -> Iterator[bytes]:
    """`report` is called for each chunk."""
    command = [program, "-dc", *(["--long=30"] if program == "zstd" else [])]
    harmless = _GZIP_WARNS if program == "gzip" else 0
    with packed.open("rb") as file, confined(command, file.fileno(), harmless=harmless) as child:
        assert child.stdout
        yield from _chunks(child.stdout, report)


def _require_one_file(disk_format: str, disk: Path) -> None:
    """It comes before qemu-img, which would open what a VMDK names, and misread such a VHD."""
    head = _read(disk, 0, _SECTOR + _VMDK_DESCRIPTOR).ljust(_SECTOR, b"\0")
    if disk_format == "vpc" and _vhd_type(head) == _VHD_DIFFERENCING:
        raise BadImage(f"its disk is a VHD {_REFERS}")
    if disk_format == "vmdk" and not is_one_vmdk(head):
        raise BadImage(f"its disk is a VMDK {_REFERS}")


def is_one_vmdk(head: bytes) -> bool:
    """By the file's start, whether it refers to no other."""
    capacity, descriptor_at = _VMDK_HEADER.unpack_from(head.ljust(_SECTOR, b"\0"))
    descriptor = head[_SECTOR : _SECTOR + _VMDK_DESCRIPTOR]
    is_one_file = re.search(rb'createType\s*=\s*"(monolithicSparse|streamOptimized)"', descriptor)
    has_parent = b"parentFileNameHint" in descriptor
    return bool(capacity and descriptor_at == 1 and is_one_file and not has_parent)


def _to_raw(disk_format: str, disk: Path, result: Path, report: Callable[[], None]) -> None:
    result.touch()
    result.chmod(0o666)  # for qemu-img's user
    with (
        result.open("r+b") as target,
        qemu_img_on(disk, disk_format, "convert", "-O", "raw", target=target.fileno()) as child,
    ):
        while child.poll() is None:
            report()
            require_space(result.parent, for_bytes=_WRITTEN_BETWEEN_LOOKS)
            time.sleep(0.02)
    result.chmod(0o600)


def _cut_footer_of_fixed_vhd(disk: Path) -> None:
    """Without that, it is a raw disk."""
    size = disk.stat().st_size - _SECTOR
    footer = _read(disk, max(0, size), _SECTOR)
    if size > 0 and footer.startswith(b"conectix") and _vhd_type(footer) == _VHD_FIXED:
        os.truncate(disk, size)


def _vhd_type(footer: bytes) -> int:
    return int.from_bytes(footer[60:64], "big")


def _read(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _chunks(file: Readable, report: Callable[[], None]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK):
        report()
        yield chunk
