"""A source's disk is copied whole, or refused."""

import os

import pytest

from poollet.base.errors import Fatal
from poollet.images.cancellation import Cancellation
from poollet.images.fetching.saving import silently
from poollet.importing.disks import copy_disk
from poollet.importing.source import Extent, SourceFile
from tests.lab.base import sh

DATA = os.urandom(2 << 20)


def copied(folder, **file):
    (folder / "out").mkdir(exist_ok=True)
    copy_disk(SourceFile(**file), folder / "out/disk", silently, Cancellation())
    return (folder / "out/disk").read_bytes()


@pytest.mark.parametrize(
    ("kind", "options", "cut", "has_overlay"),
    [
        ("qcow2", "compat=1.1", "disk", False),
        ("qcow2", "compat=1.1", "disk", True),
        ("vdi", "static=off", "disk", False),
        ("vmdk", "subformat=monolithicSparse", "disk", False),
        ("vmdk", "subformat=monolithicFlat", "disk-flat", False),
        ("vmdk", "subformat=twoGbMaxExtentSparse", "disk-s001", True),
    ],
)
def test_no_file_of_a_disk_may_be_cut_short(folder, kind, options, cut, has_overlay):
    (folder / "raw").write_bytes(DATA)
    sh("qemu-img", "convert", "-O", kind, "-o", options, folder / "raw", folder / "disk")
    source = {"path": folder / "disk", "format": kind}
    if has_overlay:
        sh("qemu-img", "create", "-fqcow2", "-b", "disk", "-F", kind, folder / "top")
        source = {"path": folder / "top", "format": "qcow2"}
    assert copied(folder, **source) == DATA
    os.truncate(folder / cut, 1 << 20)
    with pytest.raises(Fatal, match=r"cut short|can't read it"):
        copied(folder, **source)


def test_an_appliances_qcow2_is_read_without_privileges(folder):
    (folder / "raw").write_bytes(DATA)
    sh("qemu-img", "convert", "-Oqcow2", folder / "raw", folder / "disk")
    extents = [Extent(0, (folder / "disk").stat().st_size)]
    assert copied(folder, path=folder / "disk", extents=extents) == DATA
