"""Brings what a restore needs to hand while the guest still runs. It changes none of its disks."""

from collections.abc import Mapping
from pathlib import Path

from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Lasting, Waiting
from poollet.base.files import draft_dir_in_thread, publish_dir, remove_dir, sync
from poollet.base.tasks import in_thread, to_its_end
from poollet.base.text import quantity
from poollet.ceph.image import snapshot_name
from poollet.images.fetching.saving import within_reserve
from poollet.images.qemu_img import LONGEST_COPY, qemu_img
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.devices.volumes.local import DEFAULT_SIZE, size_for
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.jobs import Job
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot, SnapshotDisk
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.restores import imports
from poollet.runtime.snapshots import sharing, snapshot_folder
from poollet.runtime.snapshots.disks import as_disk, ceph_image_of


class Staging:
    """A VM's own snapshot is used where it is. Any other goes to the folder `restoring`."""

    def __init__(
        self,
        options: RuntimeOptions,
        records: Mapping[str, Record],
        target: extension.Target | None,
        record: Record,
    ) -> None:
        assert record.restore
        self._options = options
        self._records = records
        self._target = target
        self._record = record
        self._restore = record.restore
        self._files = MachineFiles(options.state_dir, record.id)

    async def run(self, job: Job) -> None:
        await to_its_end(in_thread(remove_dir, self._files.restoring))
        if not (self._restore.is_origin or self._restore.is_from_backup):
            await self._check_own(self._record.ready_snapshot(self._restore.snapshot_id))
            return
        async with draft_dir_in_thread(self._files.folder) as copy:
            await self._fetch(copy, job)
            snapshot = await in_thread(snapshot_folder.load, copy)
            for disk in restored_disks(self._record, snapshot):
                await self._fit(disk, copy)
            await to_its_end(in_thread(publish_dir, copy, self._files.restoring))

    async def _check_own(self, snapshot: Snapshot) -> None:
        for disk in snapshot.disks:
            device = volume_for(self._record, disk)
            present = as_disk(device, self._files)
            if (present.folder, present.ceph_image) != (disk.folder, disk.ceph_image):
                raise Lasting(f"{device} is another disk than when the snapshot was taken")
            if disk.ceph_image:
                is_there = snapshot_name(snapshot.id) in await ceph_image_of(device).snapshots()
            else:
                folder = DiskFolder.of(self._files, device)
                is_there = await in_thread(_has_layers_of, folder, snapshot.id)
            if not is_there:
                raise Lasting(f"{device} has lost its part of the snapshot")

    async def _fetch(self, copy: Path, job: Job) -> None:
        snapshot_id = self._restore.snapshot_id
        namespace = self._record.namespace
        if self._restore.is_import:
            await to_its_end(in_thread(imports.take, self._options.state_dir, snapshot_id, copy))
            return
        if self._restore.is_from_backup:
            from poollet.restic.repository import Repository
            from poollet.runtime.backups.archive import Archive
            from poollet.runtime.backups.download import download

            if not self._target:
                raise Waiting("the agent has yet to send the keys of the backup's target")
            repository = Repository(self._options.private_dir, self._target)
            await download(Archive(repository, namespace), snapshot_id, copy, job)
            return
        namespace = self._restore.source_namespace or namespace
        for source in self._records.values():
            if snapshot_id in source.snapshots and source.namespace == namespace:
                files = MachineFiles(self._options.state_dir, source.id)
                snapshot = source.ready_snapshot(snapshot_id)
                await to_its_end(in_thread(sharing.share, files, snapshot, copy))
                return
        raise Lasting("the snapshot is not on this host: a clone starts in its source's pool")

    async def _fit(self, disk: SnapshotDisk, copy: Path) -> None:
        """Leaves the disk so that only a rename, or a copy into Ceph, remains."""
        device = volume_for(self._record, disk)
        staged = sharing.disk_in(copy, disk)
        if disk.ceph_image and not self._restore.is_from_backup:
            if not device.is_remote:
                raise Lasting(f"{device} must be a Volume, as it is in the snapshot")
            return  # which the controller has cloned
        if self._restore.is_from_backup:  # any host that has the target's password may have made it
            await in_thread(staged.check_self_contained)
        limit = await _size_of(self._record, device, disk)
        if limit and disk.size > limit:
            raise Lasting(f"{device} is too small for the {quantity(disk.size)} of the snapshot's")
        if device.is_remote or self._restore.is_import:  # an import shares its files with nothing
            return
        if not await in_thread(DiskFolder.of(self._files, device).path.exists):
            await to_its_end(in_thread(_add_own_top, staged))
            return
        # It joins the layers that the disk has, so it must rest on none.
        flat = flat_file(staged)
        source = await in_thread(staged.spelled_out)
        await in_thread(flat.touch, 0o600)
        convert = qemu_img("convert", "-O", "qcow2", source, flat, deadline=LONGEST_COPY)
        await within_reserve(copy, convert)
        await in_thread(sync, flat)
        await to_its_end(in_thread(remove_dir, staged.path))
        await in_thread(sync, flat.parent)


def restored_disks(record: Record, snapshot: Snapshot) -> list[SnapshotDisk]:
    if not (record.restore and record.restore.keeps_volumes):
        return list(snapshot.disks)
    local = {device.name for device in record.wanted if device.is_local_disk}
    return [disk for disk in snapshot.disks if disk.name in local]


def volume_for(record: Record, disk: SnapshotDisk) -> Device:
    """No volume is detached while a restore is open."""
    if device := record.find("volume", disk.name):
        return device
    raise Lasting(f'the snapshot has the volume "{disk.name}", and the Machine has not')


def flat_file(staged: DiskFolder) -> Path:
    return staged.path.with_name(f"{staged.path.name}.qcow2")


async def _size_of(record: Record, device: Device, disk: SnapshotDisk) -> int:
    """0 for a disk that is as large as its image."""
    if device.is_remote:
        image = ceph_image_of(device)
        if disk.is_encrypted and not image.passphrase:
            raise Lasting(f"{device} needs the encryption that it had")
        return await (image.as_stored if disk.is_encrypted else image).size()
    if disk.is_encrypted:
        raise Lasting(f"{device} is encrypted, so it must be a Volume in Ceph")
    return size_for(record, device) or (0 if device.volume.local_disk.image.image else DEFAULT_SIZE)


def _has_layers_of(folder: DiskFolder, snapshot_id: str) -> bool:
    layers = folder.layers()
    if snapshot_id not in layers.marks:
        return False
    return all(path.exists() for path in folder.paths(layers.chain(layers.marks[snapshot_id])))


def _add_own_top(staged: DiskFolder) -> None:
    layers = staged.layers()
    if image := staged.load().image:
        for name in image.files:
            (staged.path / name).chmod(0o444)  # as in the cache, for the same reason
    staged.record(layers.with_top(staged.new_overlay(layers.top), layers.top))
