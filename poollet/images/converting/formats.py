"""What a disk image is. It is looked at once, as it enters the cache, and never again."""

import re
import struct
from pathlib import Path
from typing import Literal, NamedTuple

from poollet.base.errors import Lasting
from poollet.base.files import as_text
from poollet.images.converting.partitions import has_partitions

Format = Literal["raw", "qcow2"]
# The files that an image may have.
DISK = "disk"
KERNEL = "kernel"
INITRAMFS = "initramfs"

_SECTOR = 512
QCOW2_MAGIC = b"QFI\xfb"
_QCOW2_HEADER = struct.Struct(">4sIQIIQI36xQ")
_QCOW2_TABLE = struct.Struct(">20xI12xIQ")
_QCOW2_OFFSET = (1 << 56) - 512
_EXTERNAL_DATA_FILE = 1 << 2
# Those that `conversion` opens, by the names that their programs know them under.
_WRAPPINGS = {
    rb"\x1f\x8b\x08": "gzip",
    rb"\xfd7zXZ\x00": "xz",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd",
    rb".{257}ustar": "tar",
    rb"KDMV": "vmdk",
    rb"vhdxfile": "vhdx",
    rb"conectix": "vpc",
    rb".{64}\x7f\x10\xda\xbe": "vdi",
}
# As a raw disk, these would boot to nothing, with no word of why.
_OTHER_FORMATS = {
    rb"BZh[1-9]": "a bzip2 file",
    rb"\x04\x22\x4d\x18": "an lz4 file",
    rb"PK\x03\x04": "a zip file",
    rb"7z\xbc\xaf\x27\x1c": "a 7z file",
    rb"COWD": "a VMDK of an ESX snapshot",
    rb"(?i)[\s\xef\xbb\xbf]*(# Disk DescriptorFile|version=[123]\r?\n)": (
        "a VMDK descriptor, which refers to other files"
    ),
    rb"QED\x00": "a QED file",
    rb"WithoutFreeSpace|WithouFreSpacExt": "a Parallels file",
    rb"VMA\x00": "a Proxmox backup (VMA), which `vma extract` opens",
}
_TEXT = re.compile(r"[^\x00-\x08\x0b\x0e-\x1f]+")
_TEXTS = {
    r"version https://git-lfs": "a Git LFS pointer: fetch the file itself, as by `git lfs pull`",
    r"<": "a web page or an XML file",
    r"[{\[]": "a JSON document, perhaps a server's error",
    r"\S*\s": "a text file",
}


class BadImage(Lasting):
    """Only the registry or the operator can put it right."""


class Shape(NamedTuple):
    """A disk's format and size, and whether it has partitions."""

    format: Format
    size: int  # as a guest sees it
    partitioned: bool


def inspect(path: Path) -> Shape:
    with path.open("rb") as disk:
        return shape_of(disk.read(_SECTOR), path.stat().st_size)


def has_data_file(qcow2: Path) -> bool:
    """Whether QEMU would open another file, which its header names."""
    with qcow2.open("rb") as disk:
        head = disk.read(_QCOW2_HEADER.size).ljust(_QCOW2_HEADER.size, b"\0")
    _, version, *_, features = _QCOW2_HEADER.unpack(head)
    return head.startswith(QCOW2_MAGIC) and version > 2 and bool(features & _EXTERNAL_DATA_FILE)


def qcow2_size(path: Path) -> int:
    """Of an overlay that we made."""
    with path.open("rb") as disk:
        return int(_QCOW2_HEADER.unpack(disk.read(_QCOW2_HEADER.size))[5])


def qcow2_parent(path: Path) -> bytes:
    """The backing file that its header names."""
    with path.open("rb") as disk:
        _, _, offset, length, *_ = _QCOW2_HEADER.unpack(disk.read(_QCOW2_HEADER.size))
        disk.seek(offset)
        return disk.read(length)


def qcow2_tables(path: Path) -> tuple[range, list[range]]:
    """Where its first table lies in the file, and those that this one names."""
    with path.open("rb") as disk:
        cluster_bits, entries, start = _QCOW2_TABLE.unpack(disk.read(_QCOW2_TABLE.size))
        disk.seek(start)
        table = disk.read(8 * entries).ljust(8 * entries, b"\0")
    places = (entry & _QCOW2_OFFSET for (entry,) in struct.iter_unpack(">Q", table))
    named = [range(place, place + (1 << cluster_bits)) for place in places if place]
    return range(start, start + 8 * entries), named


def wrapping_of(head: bytes) -> str:
    """What must be taken off a file before it is a raw or qcow2 disk, if anything."""
    for start, wrapping in _WRAPPINGS.items():
        if re.match(start, head, re.DOTALL):
            return wrapping
    return ""


def shape_of(head: bytes, file_size: int) -> Shape:
    if not head:
        raise BadImage("its disk is empty")
    if wrapping_of(head):
        raise BadImage("its disk is packed too many times")
    for start, what in _OTHER_FORMATS.items():
        if re.match(start, head, re.DOTALL):
            raise BadImage(f"its disk is {what}: unpack or convert it to raw or qcow2")
    if _TEXT.fullmatch(text := as_text(head)):
        for pattern, what in _TEXTS.items():
            if re.match(pattern, text.lstrip()):
                raise BadImage(f"its disk is {what}")
    if not head.startswith(QCOW2_MAGIC):
        return Shape("raw", file_size, has_partitions(head))
    # Not by qemu-img, which opens a file that the header names.
    header = _QCOW2_HEADER.unpack_from(head.ljust(_QCOW2_HEADER.size, b"\0"))
    _, version, backing_file, _, _, size, encrypted, features = header
    if version not in (2, 3) or encrypted or not size:
        raise BadImage("its disk is a damaged or encrypted qcow2")
    if backing_file or (version == 3 and features & _EXTERNAL_DATA_FILE):
        raise BadImage("its disk is a qcow2 that names a backing or data file, which is refused")
    return Shape("qcow2", size, partitioned=True)
