"""Disks on the host: empty and sparse, or a copy-on-write layer over a cached image."""

import asyncio
import contextlib
import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from iri.images import shown
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.base.tasks import in_thread
from poollet.images.converting.formats import INITRAMFS, KERNEL
from poollet.images.qemu_img import format_of, qemu_img
from poollet.runtime.devices.driver import Driver, Growth
from poollet.runtime.devices.pulls import Pulls
from poollet.runtime.devices.volumes.disk_folder import DiskFolder, FirstLayers, detached_folders
from poollet.runtime.domain.markup import tag
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.jobs import Waiter
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import Kernel, PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions

DEFAULT_SIZE = 500 << 20
_SECTOR = 512
_BLOCK = 4096  # without the host's cache, QEMU writes only to raw files of whole blocks


class LocalDisks(Driver):
    """The driver of local disks."""

    def __init__(self, options: RuntimeOptions, pulls: Pulls) -> None:
        self._options = options
        self._pulls = pulls
        self._first_layers = FirstLayers()
        self._detached_since: dict[DiskFolder, float] = {}
        self._expiring = asyncio.Lock()

    async def check_still_there(self, record: Record, device: Device) -> None:
        path = self._folder(record, device).path
        if not await in_thread(path.exists):
            raise Transient(f"{path} is missing: restore it, or detach the volume")

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        folder = self._folder(record, device)
        if await in_thread(folder.is_detached):
            async with self._expiring:
                await in_thread(folder.mark_attached)
                self._detached_since.pop(folder, None)
        if not await in_thread(folder.path.exists):
            await self._create(record, device, folder)
        return await in_thread(_prepared, folder, record, device)

    async def grow(self, record: Record, device: Device, *, running: bool) -> Growth:
        folder = self._folder(record, device)
        size = size_for(record, device)
        if not running and size > await in_thread(folder.size):
            await qemu_img("resize", "-q", await in_thread(folder.spelled_out), str(size))
        return Growth(size)

    async def release(self, record: Record, device: Device) -> None:
        if image_name := device.volume.local_disk.image.image:
            self._pulls.leave(image_name, Waiter(record.id, device.name), record.namespace)
        if not record.deleted_at:
            await in_thread(self._folder(record, device).mark_detached)

    async def sizes(self, record: Record) -> dict[str, int]:
        """Of the VM's local disks, by their names. A snapshot knows those that are detached."""
        files = MachineFiles(self._options.state_dir, record.id)
        in_snapshots = (disk for each in record.snapshots.values() for disk in each.disks)
        folders = {d.name: DiskFolder(files.volumes / d.folder) for d in in_snapshots if d.folder}
        folders |= {d.name: DiskFolder.of(files, d) for d in record.wanted if d.is_local_disk}
        found = {}
        for name, folder in folders.items():
            with contextlib.suppress(OSError, Transient):
                found[name] = await in_thread(folder.size)
        return found

    async def kernel_of(self, record: Record, volume: str) -> extension.Kernel:
        device = record.find("volume", volume)
        if device and device.is_local_disk:
            folder = self._folder(record, device)
            if image := (await in_thread(folder.load)).image:
                files = [str(folder.path / name) for name in image.files if name != image.disk_file]
                return extension.Kernel(files=files, command_line=image.command_line)
        return extension.Kernel()

    async def expire(self, machine_id: str, records: Mapping[str, Record]) -> None:
        """Deletes a VM's disks that have been detached for the retention time."""
        files = MachineFiles(self._options.state_dir, machine_id)
        for folder in await in_thread(detached_folders, files):
            async with self._expiring:
                is_still_detached = await in_thread(folder.is_detached)
                record = records.get(machine_id)
                if is_still_detached and record and self._is_due(folder, record):
                    await in_thread(folder.delete)
                    del self._detached_since[folder]

    def _is_due(self, folder: DiskFolder, record: Record) -> bool:
        volumes = [device for device in record.devices if device.kind == "volume"]
        if any(self._folder(record, volume) == folder for volume in volumes):
            return False
        disks = (disk for snapshot in record.snapshots.values() for disk in snapshot.disks)
        if any(disk.folder == folder.path.name for disk in disks):
            return False
        # The wall clock may jump, so it is not asked: a restart starts the time anew.
        since = self._detached_since.setdefault(folder, time.monotonic())
        return time.monotonic() - since >= self._options.detached_disk_retention

    def _folder(self, record: Record, device: Device) -> DiskFolder:
        return DiskFolder.of(MachineFiles(self._options.state_dir, record.id), device)

    async def _create(self, record: Record, device: Device, folder: DiskFolder) -> None:
        image = None
        if name := device.volume.local_disk.image.image:
            image = await self._pulls.image(name, Waiter(record.id, device.name), record.namespace)
        least = image.size if image else 0
        size = size_for(record, device) or _rounded_up(least, _SECTOR) or DEFAULT_SIZE
        if size < least:
            raise Transient(f"its size of {size} bytes is below the {least} of image {shown(name)}")
        await in_thread(folder.create, size, image, self._pulls.cache, self._first_layers)


def local_handle(machine_id: str, name: str) -> str:
    """A local disk's handle. It is made as IronCore makes it, since guests go by it."""
    digest = hashlib.sha1(f"{machine_id}:{name}".encode(), usedforsecurity=False).digest()
    return f"{int.from_bytes(digest[:8]) | 1 << 63:X}"


def _prepared(folder: DiskFolder, record: Record, device: Device) -> PreparedDevice:
    disk = folder.load()
    image = disk.image
    layers = folder.layers()
    top, *below = folder.paths(layers.chain())
    is_direct = record.hardware.is_tuned and all(map(_takes_direct_io, [top, *below]))
    caching = {"cache": "none", "io": "native"} if is_direct else {}
    xml = tag(
        "disk",
        tag("driver", name="qemu", type=format_of(top), discard="unmap", **caching),
        tag("source", file=top),
        _backing_store(below) if format_of(top) == "qcow2" else None,
        type="file",
        device="disk",
    )
    kernel = None
    if image and KERNEL in image.files:
        initramfs = folder.path / INITRAMFS if INITRAMFS in image.files else None
        kernel = Kernel(folder.path / KERNEL, initramfs, image.command_line)
    return PreparedDevice(
        xml,
        local_handle(record.id, device.name),
        size=size_for(record, device),
        bootable=bool(device.volume.local_disk.image.image),
        kernel=kernel,
        needs_bios=disk.needs_bios,
        present_size=folder.size(layers.top),
        own_files=frozenset(map(str, folder.paths(folder.own_files()))),
        merging=str(*folder.paths([layers.merging])) if layers.merging else "",
    )


def _takes_direct_io(file: Path) -> bool:
    """Some file systems refuse to bypass the host's cache."""
    try:
        os.close(os.open(file, os.O_RDONLY | os.O_DIRECT))
    except OSError:
        return False
    return format_of(file) != "raw" or file.stat().st_size % _BLOCK == 0


def _backing_store(chain: Sequence[Path]) -> Element:
    """Spelled out to its end, so that libvirt probes nothing."""
    store = tag("backingStore")
    for layer in reversed(chain):
        file = tag("format", type=format_of(layer)), tag("source", file=layer)
        store = tag("backingStore", *file, store, type="file")
    return store


def size_for(record: Record, device: Device) -> int:
    unit = _BLOCK if record.hardware.is_tuned else _SECTOR
    return _rounded_up(device.volume.local_disk.size_bytes, unit)


def _rounded_up(size: int, unit: int) -> int:
    return (size + unit - 1) // unit * unit
