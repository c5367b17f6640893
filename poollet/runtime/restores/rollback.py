"""Puts a staged snapshot in the place of a stopped VM's disks. It is safe to repeat."""

import os
from pathlib import Path

from poollet.base.files import make_dir, sync
from poollet.base.tasks import in_thread, to_its_end
from poollet.ceph.image import RbdImage, snapshot_name
from poollet.ceph.rollbacks import all_or_nothing
from poollet.runtime.devices.volumes.disk_folder import DiskFolder, new_layer_name
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Restore, Snapshot, SnapshotDisk
from poollet.runtime.restores.staging import flat_file, restored_disks, volume_for
from poollet.runtime.snapshots import sharing
from poollet.runtime.snapshots.disks import ceph_image_of


def source_of(restore: Restore, files: MachineFiles) -> Path:
    is_own = not (restore.is_origin or restore.is_from_backup)
    return files.snapshots / restore.snapshot_id if is_own else files.restoring


async def roll_back(record: Record, files: MachineFiles, snapshot: Snapshot) -> None:
    assert record.restore
    restore = record.restore
    is_staged = source_of(restore, files) == files.restoring
    in_ceph = []
    for disk in restored_disks(record, snapshot):
        device = volume_for(record, disk)
        staged = sharing.disk_in(files.restoring, disk) if is_staged else None
        if device.is_local_disk:
            folder = DiskFolder.of(files, device)
            await to_its_end(in_thread(_replace_local, folder, staged, snapshot.id))
        elif not staged or await in_thread(staged.path.exists):
            in_ceph.append((ceph_image_of(device), disk, staged))
    async with all_or_nothing([image for image, *_ in in_ceph], record.id):
        for image, disk, staged in in_ceph:
            await _replace_in_ceph(image, disk, staged, snapshot.id)


async def _replace_in_ceph(
    image: RbdImage, disk: SnapshotDisk, staged: DiskFolder | None, snapshot_id: str
) -> None:
    if staged:
        writer = image.as_stored if disk.is_encrypted else image
        # What lies beyond the backup's end was written since.
        header = await image.as_stored.size() - await writer.size()
        await image.resize(disk.size + header)
        await writer.fill_from(await in_thread(staged.spelled_out))
    else:
        await image.roll_back(snapshot_name(snapshot_id))


def _replace_local(folder: DiskFolder, staged: DiskFolder | None, snapshot_id: str) -> None:
    if not staged:
        layers = folder.layers()
        marked = layers.marks[snapshot_id]
        folder.record(layers.with_top(folder.new_overlay(marked), marked))
    elif flat_file(staged).exists():
        layers = folder.layers()
        folder.record(layers)
        top = new_layer_name("qcow2")
        os.link(flat_file(staged), folder.path / top)
        folder.record(layers.with_top(top, parent=""))
    elif staged.path.exists():
        make_dir(folder.path.parent)
        staged.path.rename(folder.path)
        sync(folder.path.parent)
