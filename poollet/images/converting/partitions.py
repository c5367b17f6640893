"""What a disk's partition table tells: how the disk boots, and how long it must be."""

import struct
import uuid
from collections.abc import Callable
from typing import NamedTuple

Read = Callable[[int, int], bytes]  # gives a disk's bytes, by offset and length

HEAD = 64 << 10  # it holds the MBR, a GPT, and an ISO's volume descriptor
_SECTOR = 512
_GPT = 0xEE
_ESP = 0xEF
_FAT = {0x01, 0x04, 0x06, 0x0B, 0x0C, 0x0E}
_ESP_IN_GPT = uuid.UUID("c12a7328-f81f-11d2-ba4b-00a0c93ec93b").bytes_le
_MBR_ENTRY = struct.Struct("<B3xB3xII")
_GPT_HEADER = struct.Struct("<8s64xQII")
_GPT_ENTRY = struct.Struct("<16s24xQ")
_FAT_HEADER = struct.Struct("<11xHBHBH3xH12xI4xI")
_ISO_DESCRIPTOR = struct.Struct("<32768x6s74xI44xH")
_DIRECTORY_ENTRY = 32


class _Partition(NamedTuple):
    type: int
    start: int
    end: int


def has_partitions(head: bytes) -> bool:
    """By the MBR, which a GPT disk has too."""
    return bool(_in_mbr(head))


def boots_only_by_bios(read: Read) -> bool:
    """Whether it has boot code, and nothing that UEFI could start."""
    head = read(0, HEAD)
    if head[510:_SECTOR] != b"\x55\xaa" or not any(head[:440]):
        return False
    if _is_fat(head):
        return not _has_efi_folder(read, 0)
    partitions = _in_mbr(head)
    types = {each.type for each in partitions}
    if _GPT in types:
        return _ESP_IN_GPT not in head
    on_fat = (_has_efi_folder(read, each.start) for each in partitions if each.type in _FAT)
    return _ESP not in types and not any(on_fat)


def least_size(head: bytes) -> int:
    """Where its last partition ends or, for an ISO, its file system."""
    head = head.ljust(HEAD, b"\0")
    magic, blocks, block_size = _ISO_DESCRIPTOR.unpack_from(head)
    if magic == b"\1CD001":
        return int(blocks * block_size)
    magic, first, count, length = _GPT_HEADER.unpack_from(head, _SECTOR)
    if magic != b"EFI PART":
        return max((each.end for each in _in_mbr(head) if each.type != _GPT), default=0)
    places = range(first * _SECTOR, HEAD - _GPT_ENTRY.size, max(length, 1))[:count]
    entries = (_GPT_ENTRY.unpack_from(head, place) for place in places)
    return max((int(last + 1) * _SECTOR for kind, last in entries if any(kind)), default=0)


def _in_mbr(head: bytes) -> list[_Partition]:
    if head[510:_SECTOR] != b"\x55\xaa":
        return []
    entries = list(_MBR_ENTRY.iter_unpack(head[446:510]))
    if any(flag not in (0, 0x80) for flag, *_ in entries):
        return []
    return [
        _Partition(kind, start * _SECTOR, (start + count) * _SECTOR)
        for _, kind, start, count in entries
        if kind
    ]


def _is_fat(head: bytes) -> bool:
    return b"FAT" in (head[54:57], head[82:85])


def _has_efi_folder(read: Read, start: int) -> bool:
    """UEFI boots from any FAT that has it, whatever the partition's type."""
    head = read(start, _SECTOR)
    if not _is_fat(head):
        return False
    sector, cluster, reserved, tables, root_entries, small_table, table, root_cluster = (
        _FAT_HEADER.unpack_from(head)
    )
    root = reserved + tables * (small_table or table)
    if not small_table:  # FAT32 keeps its root among the data
        root += max(root_cluster - 2, 0) * cluster
    listing = read(start + root * sector, min(root_entries * _DIRECTORY_ENTRY, HEAD) or HEAD)
    names = (listing[at : at + 11] for at in range(0, len(listing), _DIRECTORY_ENTRY))
    return b"EFI".ljust(11) in names
