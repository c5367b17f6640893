"""Disks on the host: empty and sparse, or a copy-on-write layer over a cached image."""

import asyncio
import contextlib
import errno
import functools
import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from iri.base.errors import Transient
from iri.base.files import discard_dir, draft_dir, publish_dir, write_file
from iri.base.sizes import quantity
from iri.base.tasks import in_thread
from iri.keys import MACHINE_NAMESPACE
from iri.runtime.driver import Driver, Growth, Kernel, Plug
from iri.runtime.images.cache import Image
from iri.runtime.images.download import INITRAMFS, KERNEL
from iri.runtime.images.formats import Format, qcow2_size
from iri.runtime.images.partitions import HEAD, boots_only_by_bios
from iri.runtime.images.pulls import Pulls, Waiter
from iri.runtime.layout import MachineFiles
from iri.runtime.markup import tag
from iri.runtime.options import RuntimeOptions
from iri.runtime.record import Device, Record
from iri.runtime.volumes.qemu_img import qemu_img

DEFAULT_SIZE = 500 << 20
_FACTS = "disk.json"
_DETACHED = "detached"


class Disk(msgspec.Struct, frozen=True):
    """Kept beside the disk. Field names are the stored format."""

    format: Format
    image: Image | None = None
    needs_bios: bool = False

    @property
    def file(self) -> str:
        return f"disk.{self.format}"


class LocalDisks(Driver):
    def __init__(self, options: RuntimeOptions, pulls: Pulls) -> None:
        self._options = options
        self._pulls = pulls
        self._detached_since: dict[Path, float] = {}
        self._expiring = asyncio.Lock()

    def check_still_there(self, record: Record, device: Device) -> None:
        if not (folder := self._folder(record, device)).exists():
            raise Transient(f"{folder} is missing: restore it, or detach the volume")

    async def prepare(self, record: Record, device: Device) -> Plug:
        folder = self._folder(record, device)
        if (folder / _DETACHED).exists():
            async with self._expiring:
                (folder / _DETACHED).unlink(missing_ok=True)
                self._detached_since.pop(folder, None)
        if not folder.exists():
            await self._create(record, device, folder)
        return _plug(folder, local_handle(record.id, device.name), device)

    async def grow(self, record: Record, device: Device, *, running: bool) -> Growth:
        folder, size = self._folder(record, device), _size(device)
        if not running:
            disk = _load(folder)
            if size > _virtual_size(folder / disk.file, disk.format):
                await qemu_img("resize", "-q", "-f", disk.format, folder / disk.file, str(size))
        return Growth(size)

    async def release(self, record: Record, device: Device) -> None:
        if name := device.volume.local_disk.image.image:
            self._pulls.leave(name, Waiter(record.id, device.name))
        folder = self._folder(record, device)
        if folder.exists() and not record.deleted_at:
            await in_thread(lambda: write_file(folder / _DETACHED, b""))

    def sizes(self, record: Record) -> dict[str, int]:
        """Of the machine's local disks that exist, by their names."""
        found = {}
        for device in record.wanted:
            if device.kind == "volume" and not device.is_remote:
                with contextlib.suppress(OSError, Transient):
                    disk = _load(folder := self._folder(record, device))
                    found[device.name] = _virtual_size(folder / disk.file, disk.format)
        return found

    async def expire(self, current: Callable[[], Record | None]) -> None:
        """Deletes a machine's disks that have been detached for the retention time."""
        if not (record := current()):
            return
        volumes = MachineFiles(self._options.state_dir, record.id).volumes
        for marker in volumes.glob(f"[0-9a-f]*/{_DETACHED}"):
            async with self._expiring:
                if (record := current()) and self._is_due(marker, record):
                    await in_thread(functools.partial(delete_adopted_disks, marker.parent))
                    await in_thread(functools.partial(discard_dir, marker.parent))
                    del self._detached_since[marker.parent]

    def _is_due(self, marker: Path, record: Record) -> bool:
        listed = {self._folder(record, d) for d in record.devices if d.kind == "volume"}
        if marker.parent in listed or not marker.exists():
            return False
        # The wall clock may jump, so it is not asked: a restart starts the time anew.
        since = self._detached_since.setdefault(marker.parent, time.monotonic())
        return time.monotonic() - since >= self._options.detached_disk_retention

    def _folder(self, record: Record, device: Device) -> Path:
        return _folder(MachineFiles(self._options.state_dir, record.id), device)

    async def _create(self, record: Record, device: Device, folder: Path) -> None:
        name = device.volume.local_disk.image.image
        tenant = record.labels.get(MACHINE_NAMESPACE, "")
        image = self._pulls.image(name, Waiter(record.id, device.name), tenant) if name else None
        least = image.size if image else 0
        size = _size(device) or _whole_sectors(least) or DEFAULT_SIZE
        if size < least:
            raise Transient(f"its size of {size} bytes is below the {least} of image {name}")
        disk = Disk("qcow2" if image and image.format else "raw", image)
        with draft_dir(folder.parent) as draft:
            path = draft / disk.file
            path.touch(0o600)
            if image:
                for file in image.files:
                    os.link(self._pulls.cache.folder(image.digest) / file, draft / file)
            if image and image.format:
                backing = "-u", "-b", image.disk_file, "-F", image.format
                await qemu_img("create", "-q", "-f", "qcow2", *backing, path, str(size))
                head = await _head_of(draft / image.disk_file, image.format)
                disk = msgspec.structs.replace(disk, needs_bios=boots_only_by_bios(head))
            else:
                _set_size(path, size)
            (draft / _FACTS).write_bytes(msgspec.json.encode(disk))
            await in_thread(lambda: publish_dir(draft, folder))


def adopt_disk(files: MachineFiles, device: Device, raw_file: Path) -> None:
    """Takes charge of a disk that lies elsewhere, and leaves it there."""
    if not (folder := _folder(files, device)).exists():
        with draft_dir(folder.parent) as draft:
            disk = Disk("raw")
            (draft / disk.file).symlink_to(raw_file)
            (draft / _FACTS).write_bytes(msgspec.json.encode(disk))
            publish_dir(draft, folder)


def delete_adopted_disks(folder: Path) -> None:
    """Those at or under a folder that is about to go."""
    for link in folder.glob("**/disk.raw"):
        if link.is_symlink():
            link.readlink().unlink(missing_ok=True)


def _folder(files: MachineFiles, device: Device) -> Path:
    """A disk returns when it is attached again under the same name and image."""
    key = f"{device.name}\0{device.volume.local_disk.image.image}"
    return files.volumes / f"{hashlib.sha256(key.encode()).hexdigest()[:12]}-{device.short_name}"


def local_handle(machine_id: str, name: str) -> str:
    """IronCore's, since guests know their disks by it."""
    digest = hashlib.sha1(f"{machine_id}:{name}".encode(), usedforsecurity=False).digest()
    return f"{int.from_bytes(digest[:8]) | 1 << 63:X}"


def _plug(folder: Path, handle: str, device: Device) -> Plug:
    disk = _load(folder)
    image = disk.image
    xml = tag(
        "disk",
        tag("driver", name="qemu", type=disk.format, discard="unmap"),
        tag("source", file=(folder / disk.file).resolve()),
        type="file",
        device="disk",
    )
    if image and image.format:
        # Spelled out to its end, so that libvirt probes nothing.
        base = tag("format", type=image.format), tag("source", file=folder / image.disk_file)
        xml.append(tag("backingStore", *base, tag("backingStore"), type="file"))
    kernel = None
    if image and KERNEL in image.files:
        initramfs = folder / INITRAMFS if INITRAMFS in image.files else None
        kernel = Kernel(folder / KERNEL, initramfs, image.command_line)
    return Plug(
        xml,
        handle,
        _size(device),
        bootable=bool(device.volume.local_disk.image.image),
        kernel=kernel,
        needs_bios=disk.needs_bios,
        present_size=_virtual_size(folder / disk.file, disk.format),
    )


async def _head_of(image: Path, disk_format: Format) -> bytes:
    """Its first bytes, as a guest would read them."""
    if disk_format == "raw":
        with image.open("rb") as file:
            return file.read(HEAD)
    with tempfile.NamedTemporaryFile(dir=image.parent) as copy:
        await qemu_img(
            "dd", "-f", "qcow2", f"bs={HEAD}", "count=1", f"if={image}", f"of={copy.name}"
        )
        return copy.read()


def _set_size(path: Path, size: int) -> None:
    try:
        os.truncate(path, size)
    except OSError as error:
        if error.errno != errno.EFBIG:
            raise
        raise Transient(
            f"{quantity(size)} is more than the host's file system takes in one file; "
            f"did you mean {quantity(size >> 10)}?"
        ) from None


def _load(folder: Path) -> Disk:
    try:
        return msgspec.json.decode((folder / _FACTS).read_bytes(), type=Disk)
    except msgspec.DecodeError:
        raise Transient(f"{folder / _FACTS} is damaged; the disk beside it is untouched") from None


def _virtual_size(path: Path, disk_format: Format) -> int:
    return path.stat().st_size if disk_format == "raw" else qcow2_size(path)


def _size(device: Device) -> int:
    return _whole_sectors(device.volume.local_disk.size_bytes)


def _whole_sectors(size: int) -> int:
    return -(-size // 512) * 512
