"""What the start of a disk tells about how it boots."""

import uuid

HEAD = 32 << 10  # it holds the MBR and a GPT
_SECTOR = 512
_GPT = 0xEE
_READ_BY_UEFI = {0x01, 0x04, 0x06, 0x0B, 0x0C, 0x0E, 0xEF}  # FAT, and the EFI system partition
_EFI_SYSTEM_PARTITION = uuid.UUID("c12a7328-f81f-11d2-ba4b-00a0c93ec93b").bytes_le


def has_partitions(head: bytes) -> bool:
    """By the MBR, which a GPT disk has too."""
    return bool(_partition_types(head))


def boots_only_by_bios(head: bytes) -> bool:
    """Whether it has boot code, and nothing that UEFI could read."""
    has_boot_code = head[510:_SECTOR] == b"\x55\xaa" and any(head[:440])
    is_fat = b"FAT" in (head[54:57], head[82:85])
    if not has_boot_code or is_fat:
        return False
    types = _partition_types(head)
    if _GPT in types:
        return _EFI_SYSTEM_PARTITION not in head
    return types.isdisjoint(_READ_BY_UEFI)


def _partition_types(head: bytes) -> set[int]:
    entries = [head[start : start + 16] for start in range(446, 510, 16)]
    if head[510:_SECTOR] != b"\x55\xaa" or any(entry[0] not in (0, 0x80) for entry in entries):
        return set()
    return {entry[4] for entry in entries} - {0}
