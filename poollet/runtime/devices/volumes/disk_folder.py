"""The folder that holds one local disk, and links to its image. Every call blocks."""

import errno
import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from poollet.base.errors import Transient
from poollet.base.files import discard_dir, draft_dir, publish_dir, write_file
from poollet.base.sizes import quantity
from poollet.images.cache import Image, ImageCache
from poollet.images.formats import Format, qcow2_size
from poollet.images.partitions import HEAD, boots_only_by_bios
from poollet.images.qemu_img import qemu_img_blocking
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.device import Device

_DETACHED = "detached"  # an empty file, in the folder of a disk that the VM no longer lists
_FACTS = "disk.json"


class Disk(msgspec.Struct, frozen=True):
    """What is known of a disk. It is kept beside it, so field names are the stored format."""

    format: Format
    image: Image | None = None
    needs_bios: bool = False

    @property
    def file(self) -> str:
        return f"disk.{self.format}"


@dataclass(frozen=True)
class DiskFolder:
    path: Path

    @classmethod
    def of(cls, files: MachineFiles, device: Device) -> Self:
        """A disk returns when it is attached again under the same name and image."""
        key = f"{device.name}\0{device.volume.local_disk.image.image}"
        digest = hashlib.sha256(key.encode()).hexdigest()[:12]
        return cls(files.volumes / f"{digest}-{device.short_name}")

    def load(self) -> Disk:
        facts = self.path / _FACTS
        try:
            return msgspec.json.decode(facts.read_bytes(), type=Disk)
        except msgspec.DecodeError:
            raise Transient(f"{facts} is damaged; the disk beside it is untouched") from None

    def size(self) -> int:
        """As the guest sees it."""
        disk = self.load()
        file = self.path / disk.file
        return file.stat().st_size if disk.format == "raw" else qcow2_size(file)

    def create(self, size: int, image: Image | None, cache: ImageCache) -> None:
        """An empty disk, or a layer over the image. The folder appears whole, or not at all."""
        with draft_dir(self.path.parent) as draft:
            if image:
                for name in image.files:
                    os.link(cache.folder(image.digest) / name, draft / name)
            if image and image.format:
                disk = _create_layer(draft, size, image, image.format)
            else:
                disk = Disk("raw", image)
                (draft / disk.file).touch(0o600)
                _set_size(draft / disk.file, size)
            (draft / _FACTS).write_bytes(msgspec.json.encode(disk))
            publish_dir(draft, self.path)

    def adopt(self, raw_file: Path) -> None:
        """Takes charge of a disk that lies elsewhere, and leaves it there."""
        if self.path.exists():
            return
        with draft_dir(self.path.parent) as draft:
            disk = Disk("raw")
            (draft / disk.file).symlink_to(raw_file)
            (draft / _FACTS).write_bytes(msgspec.json.encode(disk))
            publish_dir(draft, self.path)

    def is_detached(self) -> bool:
        return (self.path / _DETACHED).exists()

    def mark_detached(self) -> None:
        if self.path.exists():
            write_file(self.path / _DETACHED, b"")

    def mark_attached(self) -> None:
        (self.path / _DETACHED).unlink(missing_ok=True)

    def delete(self) -> None:
        delete_adopted_disks(self.path)
        discard_dir(self.path)


def all_folders(files: MachineFiles) -> list[DiskFolder]:
    return [DiskFolder(path) for path in sorted(files.volumes.glob("[0-9a-f]*"))]


def detached_folders(files: MachineFiles) -> list[DiskFolder]:
    return [DiskFolder(mark.parent) for mark in files.volumes.glob(f"[0-9a-f]*/{_DETACHED}")]


def _create_layer(folder: Path, size: int, image: Image, image_format: Format) -> Disk:
    file = folder / Disk("qcow2").file
    file.touch(0o600)
    backing = "-u", "-b", image.disk_file, "-F", image_format
    qemu_img_blocking("create", "-q", "-f", "qcow2", *backing, file, str(size))
    head = _head_of(folder / image.disk_file, image_format)
    return Disk("qcow2", image, needs_bios=boots_only_by_bios(head))


def _head_of(image: Path, disk_format: Format) -> bytes:
    """Its first bytes, as a guest would read them."""
    if disk_format == "raw":
        with image.open("rb") as file:
            return file.read(HEAD)
    with tempfile.NamedTemporaryFile(dir=image.parent) as copy:
        qemu_img_blocking(
            "dd", "-f", "qcow2", f"bs={HEAD}", "count=1", f"if={image}", f"of={copy.name}"
        )
        return copy.read()


def delete_adopted_disks(folder: Path) -> None:
    """Those at or under a folder that is about to go."""
    for link in folder.glob("**/disk.raw"):
        if link.is_symlink():
            link.readlink().unlink(missing_ok=True)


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
