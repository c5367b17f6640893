"""A VM's files: which go with it, and where they belong on the target. Every call blocks."""

import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from iri.images import DIGEST
from poollet.base.errors import Transient
from poollet.base.files import files_under, inside, make_dir
from poollet.base.text import quantity
from poollet.images.cache import Image, ImageCache, content_digest
from poollet.images.converting.formats import has_data_file
from poollet.runtime.devices.volumes.disk_folder import DiskFolder, FirstLayers, all_folders
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.migrations.messages import Offer, OfferedDisk

_SERIAL_LOG = "serial.log"
_SPARE_BYTES = 256 << 20

Batch = dict[str, Path]  # by the name under which each file travels
_content_digests: dict[object, str] = {}  # an image's files never change, and may be large


def offered_disks(files: MachineFiles) -> list[OfferedDisk]:
    """Detached ones too, since they are kept for the retention time."""
    return [
        OfferedDisk(each.path.name, each.load(), each.size(), _image_content(each))
        for each in all_folders(files)
    ]


def _image_content(folder: DiskFolder) -> str:
    image = folder.load().image
    if not image:
        return ""
    stats = ((folder.path / name).stat() for name in image.files)
    key = image, *((each.st_ino, each.st_mtime_ns) for each in stats)
    if key not in _content_digests:
        _content_digests[key] = content_digest(folder.path, image)
    return _content_digests[key]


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


def cached_image(disk: OfferedDisk, cache: ImageCache) -> Image | None:
    """Ours for that disk: the one that we have pulled ourselves, or one with the same content."""
    theirs = disk.facts.image
    assert theirs
    candidates = [theirs]
    if re.fullmatch(DIGEST, disk.image_content):
        candidates.append(replace(theirs, digest=cache.own_digest(disk.image_content)))
    return next(filter(cache.has, candidates), None)


def keep_image(draft: Path, theirs: Image, cache: ImageCache) -> Image:
    """Under a digest that we compute, so that it can't take another image's place."""
    if sorted(files_under(draft)) != sorted(theirs.files):
        raise Transient("the source has sent other files than its image has")
    if theirs.format == "qcow2" and has_data_file(draft / theirs.disk_file):
        raise Transient("the source has sent an image that keeps its data in another file")
    ours = replace(theirs, digest=cache.own_digest(content_digest(draft, theirs)))
    cache.keep(draft, ours)
    return ours


def require_space(offer: Offer, files: MachineFiles) -> None:
    if files.folder.exists():
        raise Transient(f"{files.folder} is left from an earlier copy: delete it, if it is one")
    free = shutil.disk_usage(files.state_dir).free
    if free < offer.bytes_used + _SPARE_BYTES:
        needed = quantity(offer.bytes_used + _SPARE_BYTES)
        raise Transient(f"its state directory has {quantity(free)} free, and {needed} are needed")


def make_blank_disks(
    offer: Offer, files: MachineFiles, images: Mapping[str, Image], cache: ImageCache
) -> None:
    """`images` are ours, by the source's digests."""
    make_dir(files.folder)
    for disk in offer.disks:
        folder = DiskFolder(inside(files.volumes, disk.folder))
        image = images[disk.facts.image.digest] if disk.facts.image else None
        folder.create(disk.size, image, cache, FirstLayers())


def make_blank_tops(offer: Offer, files: MachineFiles) -> None:
    """Once its other layers are here, for a disk whose top is not the one that it began with."""
    for disk in offer.disks:
        folder = DiskFolder(inside(files.volumes, disk.folder))
        layers = folder.layers()
        if not (folder.path / layers.top).exists():
            folder.create_layer(layers.top, layers.parents[layers.top], disk.size)


def place_of(name: str, files: MachineFiles, serial_log: Path) -> Path:
    return serial_log if name == _SERIAL_LOG else inside(files.folder, name)
