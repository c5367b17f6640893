"""What a disk image is. It is looked at once, as it enters the cache, and never again."""

import struct
from pathlib import Path
from typing import Literal, NamedTuple

from iri.base.errors import Transient

Format = Literal["raw", "qcow2"]

_QCOW2_MAGIC = b"QFI\xfb"
_QCOW2_HEADER = struct.Struct(">4sIQIIQI36xQ")
_EXTERNAL_DATA_FILE = 1 << 2
# As a raw disk, these would boot to nothing, with no word of why.
_PACKED = {
    b"\x1f\x8b\x08": "gzip",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"BZh9": "bzip2",
    b"PK\x03\x04": "zip",
    b"KDMV": "VMDK",
    b"vhdxfile": "VHDX",
}


class BadImage(Transient):
    """Transient, since the registry or the operator may put it right."""


class Shape(NamedTuple):
    format: Format
    size: int  # as a guest sees it
    partitioned: bool


def inspect(path: Path) -> Shape:
    with path.open("rb") as disk:
        return shape_of(disk.read(512), path.stat().st_size)


def qcow2_size(path: Path) -> int:
    """Of an overlay that we made."""
    with path.open("rb") as disk:
        return int(_QCOW2_HEADER.unpack(disk.read(_QCOW2_HEADER.size))[5])


def shape_of(head: bytes, file_size: int) -> Shape:
    if not head:
        raise BadImage("its disk is empty")
    for magic, name in _PACKED.items():
        if head.startswith(magic):
            raise BadImage(f"its disk is a {name} file: unpack or convert it to raw or qcow2")
    if not head.startswith(_QCOW2_MAGIC):
        return Shape("raw", file_size, _has_partitions(head))
    # Not by qemu-img, which opens a file that the header names.
    header = _QCOW2_HEADER.unpack_from(head.ljust(_QCOW2_HEADER.size, b"\0"))
    _, version, backing_file, _, _, size, encrypted, features = header
    if version not in (2, 3) or encrypted or not size:
        raise BadImage("its disk is a damaged or encrypted qcow2")
    if backing_file or (version == 3 and features & _EXTERNAL_DATA_FILE):
        raise BadImage("its disk is a qcow2 that names a backing or data file, which is refused")
    return Shape("qcow2", size, partitioned=True)


def _has_partitions(sector: bytes) -> bool:
    """By the MBR, which a GPT disk has too."""
    entries = [sector[start : start + 16] for start in range(446, 510, 16)]
    return (
        sector[510:] == b"\x55\xaa"
        and all(entry[0] in (0, 0x80) for entry in entries)
        and any(entry[4] for entry in entries)
    )
