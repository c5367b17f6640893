"""A VM's files: which go with it, and where they belong on the target. Every call blocks."""

import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from poollet.base.errors import Transient
from poollet.base.files import files_under, inside, make_dir
from poollet.base.text import quantity
from poollet.images.cache import Image, ImageCache
from poollet.runtime.devices.volumes.disk_folder import DiskFolder, FirstLayers, all_folders
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.migrations.messages import Offer, OfferedDisk

_SERIAL_LOG = "serial.log"
_SPARE_BYTES = 256 << 20

Batch = dict[str, Path]  # by the name under which each file travels


def offered_disks(files: MachineFiles) -> list[OfferedDisk]:
    """Detached ones too, since they are kept for the retention time."""
    return [OfferedDisk(each.path.name, each.load(), each.size()) for each in all_folders(files)]


def image_files(files: MachineFiles, disks: Iterable[OfferedDisk], digest: str) -> Batch:
    """From a disk that rests on the image, as the cache may have dropped it."""
    for disk in disks:
        if disk.facts.image and disk.facts.image.digest == digest:
            return {name: files.volumes / disk.folder / name for name in disk.facts.image.files}
    raise Transient("the target asks for an image that the VM does not have")


def own_files(files: MachineFiles, serial_log: Path, besides: Collection[Path] = ()) -> Batch:
    """All but the images, and the files that QEMU copies itself."""
    images = set()
    for folder in all_folders(files):
        if image := folder.load().image:
            images |= {folder.path / name for name in image.files}
    batch = {
        name: path
        for name, path in files_under(files.folder).items()
        if path not in images and path.resolve() not in besides
    }
    if serial_log.exists():
        batch[_SERIAL_LOG] = serial_log
    return batch


def bytes_used(batch: Batch) -> int:
    return sum(min(path.stat().st_blocks * 512, path.stat().st_size) for path in batch.values())


def missing_images(offer: Offer, cache: ImageCache) -> list[Image]:
    images = {disk.facts.image.digest: disk.facts.image for disk in offer.disks if disk.facts.image}
    for image in images.values():
        if not cache.has(image) and cache.folder(image.digest).exists():
            raise Transient(f"its copy of the image {image.digest} differs from the source's")
    return [image for image in images.values() if not cache.has(image)]


def require_space(offer: Offer, files: MachineFiles) -> None:
    if files.folder.exists():
        raise Transient(f"{files.folder} is left from an earlier copy: delete it, if it is one")
    free = shutil.disk_usage(files.state_dir).free
    if free < offer.bytes_used + _SPARE_BYTES:
        needed = quantity(offer.bytes_used + _SPARE_BYTES)
        raise Transient(f"its state directory has {quantity(free)} free, and {needed} are needed")


def make_blank_disks(offer: Offer, files: MachineFiles, cache: ImageCache) -> None:
    make_dir(files.folder)
    for disk in offer.disks:
        folder = DiskFolder(inside(files.volumes, disk.folder))
        folder.create(disk.size, disk.facts.image, cache, FirstLayers())


def make_blank_tops(offer: Offer, files: MachineFiles) -> None:
    """Once its other layers are here, for a disk whose top is not the one that it began with."""
    for disk in offer.disks:
        folder = DiskFolder(inside(files.volumes, disk.folder))
        layers = folder.layers()
        if not (folder.path / layers.top).exists():
            folder.create_layer(layers.top, layers.parents[layers.top], disk.size)


def place_of(name: str, files: MachineFiles, serial_log: Path) -> Path:
    return serial_log if name == _SERIAL_LOG else inside(files.folder, name)
