"""Which first-boot data gets a seed, and which disk needs BIOS."""

import gzip
import struct
import uuid

import pytest

from poollet.images.converting.partitions import boots_only_by_bios
from poollet.runtime.domain.seed import SEED_FORMAT, has_seed
from poollet.runtime.model.hardware import Hardware
from poollet.runtime.model.record import Record

CONFIG = b"#cloud-config\nusers: []\n"
EFI_SYSTEM_PARTITION = uuid.UUID("c12a7328-f81f-11d2-ba4b-00a0c93ec93b").bytes_le


def record_with(data, seed_format):
    hardware = Hardware(1, 1, "")
    return Record(id="", class_name="", hardware=hardware, ignition=data, seed_format=seed_format)


@pytest.mark.parametrize(
    ("data", "before", "now"),
    [
        (CONFIG, True, True),
        (b"\xef\xbb\xbf\n#!/bin/sh\n", True, True),
        (b"#cloud-config-archive\n- {}", True, True),
        (gzip.compress(CONFIG), False, True),
        (gzip.compress(CONFIG + bytes(50 << 20)), False, True),
        (CONFIG.decode().encode("utf-16"), False, True),
        (b"#part-handler\n", False, True),
        (b"From: me\nMIME-Version: 1.0\n", False, True),
        (b"Content-Type: text/cloud-config\n", False, True),
        (b'{"ignition": {}}', False, False),
        (gzip.compress(b'{"ignition": {}}'), False, False),
        (b"\x1f\x8b damaged", False, False),
        (b"", False, False),
    ],
    ids=range(13),
)
def test_all_that_cloud_init_takes_gets_a_seed_but_no_older_guest_gains_one(data, before, now):
    assert has_seed(record_with(data, 1)) == before
    assert has_seed(record_with(data, SEED_FORMAT)) == now


def disk(*types, code=b"\xfa", rest=b""):
    table = b"".join(struct.pack("4xB11x", kind) for kind in types)
    return code.ljust(446, b"\0") + table.ljust(64, b"\0") + b"\x55\xaa" + rest


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (disk(), True),
        (disk(0x83), True),
        (disk(0xEE), True),
        (disk(0xEE, rest=EFI_SYSTEM_PARTITION), False),
        (disk(0x83, 0xEF), False),
        (disk(0x0C), True),
        (disk(0x83, code=b""), False),
        (b"short", False),
    ],
    ids=range(8),
)
def test_a_disk_needs_bios_only_if_uefi_finds_nothing_on_it(head, expected):
    assert boots_only_by_bios(lambda start, length: head[start : start + length]) == expected
