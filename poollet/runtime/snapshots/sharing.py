"""Shares a snapshot's files by hard links, for a clone, a backup or an export. Every call blocks.

A layer with a second link is never merged into. So the copy stays as it is, whatever becomes of
the snapshot and its VM.
"""

import os
import threading
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from poollet.base.errors import Transient, Waiting
from poollet.base.files import files_under, make_dir
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.snapshot import Snapshot, SnapshotDisk

_links = threading.Lock()  # between a look at a layer's links or merge, and the act that follows


def disk_in(copy: Path, disk: SnapshotDisk) -> DiskFolder:
    return DiskFolder(copy / "disks" / disk.short_name)


def share(files: MachineFiles, snapshot: Snapshot, copy: Path) -> None:
    """Fills the folder `copy` with all that this host has of the snapshot."""
    own = files_under(files.snapshots / snapshot.id)
    if not own:
        raise Transient("the snapshot is gone")
    for name, path in own.items():
        make_dir((copy / name).parent)
        os.link(path, copy / name)
    for disk in snapshot.disks:
        if disk.folder:
            _share_disk(DiskFolder(files.volumes / disk.folder), snapshot, disk_in(copy, disk))


def begin_merge(folder: DiskFolder, besides: Collection[str]) -> str:
    """Records which layer is to be copied into its parent, and gives it. Empty for none.

    `besides` are the files that must be left alone.
    """
    with _links:
        layers = folder.layers()
        for layer in layers.mergeable:
            is_left_alone = str(*folder.paths([layer])) in besides
            if not (is_left_alone or is_shared(folder, layers.parents[layer])):
                if layer != layers.merging:
                    folder.record(replace(layers, merging=layer))
                return layer
    return ""


def is_shared(folder: DiskFolder, layer: str) -> bool:
    return (folder.path / layer).stat().st_nlink > 1


def _share_disk(folder: DiskFolder, snapshot: Snapshot, copy: DiskFolder) -> None:
    with _links:
        layers = folder.layers()
        if snapshot.id not in layers.marks:
            raise Transient("the snapshot is gone")
        if layers.merging in layers.chain(layers.marks[snapshot.id]):
            raise Waiting("the space of a deleted snapshot is being given back first")
        folder.link_into(copy, layers.marks[snapshot.id])
