"""The folder that holds one local disk, and links to its image. Every call blocks."""

import errno
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from iri.images import DIGEST
from poollet.base.errors import Transient
from poollet.base.files import discard_dir, draft_dir, make_dir, publish_dir, sync, write_file
from poollet.base.text import quantity
from poollet.images.cache import Image, ImageCache
from poollet.images.converting.formats import (
    INITRAMFS,
    KERNEL,
    Format,
    has_data_file,
    qcow2_parent,
    qcow2_size,
    qcow2_tables,
)
from poollet.images.disks import needs_bios
from poollet.images.fetching.saving import require_space
from poollet.images.qemu_img import format_of, qemu_img_blocking, spelled_out
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.device import Device
from poollet.runtime.model.layers import Layers
from poollet.runtime.model.validation import require

_DETACHED = "detached"  # an empty file, in the folder of a disk that the VM no longer lists
_FACTS = "disk.json"
_LAYERS = "layers.json"  # from its first snapshot on
_OWN_FILE = re.compile(r"(disk|layer-[0-9a-f]{12})\.(raw|qcow2)")
FOLDER_NAME = re.compile(r"[0-9a-f]{12}-[-\w]{1,63}")


class Disk(msgspec.Struct, frozen=True):
    """What is known of a disk. It is kept beside it, so field names are the stored format."""

    format: Format
    image: Image | None = None
    needs_bios: bool = False

    @property
    def file(self) -> str:
        return f"disk.{self.format}"


class FirstLayers:
    """Makes new disks' layers. Those of one size are alike, and a copy is far quicker."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, int], bytes] = {}

    def create(self, file: Path, parent: str, size: int) -> None:
        if content := self._last.get((parent, size)):
            file.touch(0o600)
            file.write_bytes(content)
        else:
            _create_layer(file, parent, size)
            self._last = {(parent, size): file.read_bytes()}


@dataclass(frozen=True)
class DiskFolder:
    """One disk's layers, and the files that describe them."""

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

    def layers(self) -> Layers:
        file = self.path / _LAYERS
        if not file.exists() and not any(self.path.glob("layer-*")):
            disk = self.load()
            image_file = disk.image.disk_file if disk.image and disk.image.format else ""
            return Layers(top=disk.file, parents={disk.file: image_file})
        try:
            return msgspec.json.decode(file.read_bytes(), type=Layers)
        except (FileNotFoundError, msgspec.DecodeError):
            raise Transient(f"{file} is damaged; the disk beside it is untouched") from None

    def check_self_contained(self) -> None:
        """For one that comes from elsewhere: nothing in it may name a file outside of it."""
        image = self.load().image
        check_image(image)
        layers = self.layers()
        bases = {"", image.disk_file if image else ""}
        named = {layers.top, *layers.marks.values(), *layers.parents.values(), layers.merging}
        is_inside = all(map(_OWN_FILE.fullmatch, {*layers.parents, *(named - bases)}))
        require(is_inside and layers.is_a_tree, f"the layers of {self.path.name} are malformed")
        for file in self.path.glob("*.qcow2"):
            require(not has_data_file(file), f"{file.name} keeps its data in another file")

    def record(self, layers: Layers) -> None:
        write_file(self.path / _LAYERS, msgspec.json.encode(layers))

    def paths(self, layers: Iterable[str]) -> list[Path]:
        """As QEMU opens them: an adopted disk lies elsewhere."""
        return [(self.path / layer).resolve() for layer in layers]

    def spelled_out(self, layer: str = "") -> str:
        """For qemu-img: the disk as it is from that layer down, or from the top."""
        return spelled_out(self.paths(self.layers().chain(layer)))

    def own_files(self) -> list[str]:
        """All layers, also those that nothing needs."""
        return [each.name for each in self.path.iterdir() if _OWN_FILE.fullmatch(each.name)]

    def size(self, layer: str = "") -> int:
        """As the guest sees it."""
        file = self.path / (layer or self.layers().top)
        return file.stat().st_size if format_of(file) == "raw" else qcow2_size(file)

    def adds_nothing(self, layer: str, parent: str) -> bool:
        """Whether the disk reads the same without that layer. No guest may have it open."""
        _, tables_of_data = qcow2_tables(self.path / layer)
        return not tables_of_data and self.size(layer) == self.size(parent)

    def bytes_used(self, layer: str) -> int:
        return (self.path / layer).stat().st_blocks * 512

    def new_overlay(self, parent: str) -> str:
        """Gives the name of an empty layer on that one. It is nothing until it is recorded."""
        if not (self.path / _LAYERS).exists():
            self.record(self.layers())
        name = new_layer_name("qcow2")
        self.create_layer(name, parent, self.size(parent))
        return name

    def create_layer(self, name: str, parent: str, size: int) -> None:
        _create_layer(self.path / name, parent, size)
        sync(self.path / name)

    def remove_layer(self, name: str) -> None:
        (self.path / name).resolve().unlink(missing_ok=True)
        (self.path / name).unlink(missing_ok=True)

    def link_into(self, other: "DiskFolder", layer: str) -> None:
        """Makes a disk that ends in that layer. It shares the files, and copies no data."""
        layers = self.layers().only(layer)
        disk = self.load()
        make_dir(other.path)
        for name in {*layers.parents, *(disk.image.files if disk.image else ())}:
            os.link((self.path / name).resolve(), other.path / name)
        other.describe(disk)
        other.record(layers)

    def put_layer_on(self, layer: str, parent: str, other: "DiskFolder") -> None:
        """Gives the other disk that layer, resting on a parent that has its own one's content."""
        source, file = self.path / layer, other.path / layer
        if qcow2_parent(source) == parent.encode():
            os.link(source, file)
            return
        require_space(other.path, source.stat().st_size)
        file.touch(0o600)
        shutil.copyfile(source, file)
        other.name_parent(layer, parent)

    def name_parent(self, layer: str, parent: str) -> None:
        """In its header alone."""
        backing = "-u", "-b", parent, "-F", format_of(Path(parent))
        qemu_img_blocking("rebase", "-f", "qcow2", *backing, self.path / layer)

    def describe(self, disk: Disk) -> None:
        write_file(self.path / _FACTS, msgspec.json.encode(disk))

    def create(
        self, size: int, image: Image | None, cache: ImageCache, layers: FirstLayers
    ) -> None:
        """An empty disk, or a layer over the image. The folder appears whole, or not at all."""
        with draft_dir(self.path.parent) as draft:
            if image:
                for name in image.files:
                    os.link(cache.folder(image.digest) / name, draft / name)
            if image and image.format:
                disk = Disk("qcow2", image, needs_bios(draft / image.disk_file, image.format))
                layers.create(draft / disk.file, image.disk_file, size)
            else:
                disk = Disk("raw", image)
                _create_layer(draft / disk.file, "", size)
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


def check_image(image: Image | None) -> None:
    if image:
        is_plain = set(image.files) <= {image.disk_file, KERNEL, INITRAMFS}
        require(is_plain and re.fullmatch(DIGEST, image.digest), "a disk's image is malformed")


def all_folders(files: MachineFiles) -> list[DiskFolder]:
    return [DiskFolder(path) for path in sorted(files.volumes.glob("[0-9a-f]*"))]


def detached_folders(files: MachineFiles) -> list[DiskFolder]:
    return [DiskFolder(mark.parent) for mark in files.volumes.glob(f"[0-9a-f]*/{_DETACHED}")]


def new_layer_name(disk_format: str) -> str:
    return f"layer-{secrets.token_hex(6)}.{disk_format}"


def _create_layer(file: Path, parent: str, size: int) -> None:
    """Its header names the parent without a folder, so that the files can be moved together."""
    file.touch(0o600)
    if format_of(file) == "raw":
        _set_size(file, size)
        return
    backing = ("-u", "-b", parent, "-F", format_of(Path(parent))) if parent else ()
    qemu_img_blocking("create", "-q", "-f", "qcow2", *backing, file, str(size))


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
