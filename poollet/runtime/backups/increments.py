"""Makes a disk's backup from the one before and what has changed since, so that only that is read.

restic takes a file from a parent snapshot, unread, if its size and time are the same. So an empty
placeholder stands for each earlier file, and new layers go on top. The result has all the data.
"""

import os
from pathlib import Path

from poollet.base.files import inside, make_dir
from poollet.base.tasks import in_thread
from poollet.ceph.image import RbdImage, snapshot_name
from poollet.images.fetching.saving import within_reserve
from poollet.images.qemu_img import format_of
from poollet.runtime.backups.archive import Chain
from poollet.runtime.devices.volumes.disk_folder import DiskFolder, new_layer_name
from poollet.runtime.model.layers import Layers
from poollet.runtime.model.snapshot import SnapshotDisk

_MOST_LAYERS = 32  # then the disk is read whole again, which drops what was overwritten


def chain_in(folder: Path, source: str, layers: Layers) -> Chain:
    """Also names the top layer, for whoever gets the disk out by hand."""
    found = {each.name: each.stat() for each in folder.iterdir() if each.suffix != ".json"}
    (folder / f"top.{format_of(Path(layers.top))}").symlink_to(layers.top)
    return Chain(source, layers, {name: (s.st_size, s.st_mtime_ns) for name, s in found.items()})


def put_placeholders(folder: Path, before: Chain) -> None:
    for name, (size, mtime) in before.files.items():
        file = inside(make_dir(folder), name)
        file.touch(0o600)
        os.truncate(file, size)
        os.utime(file, ns=(mtime, mtime))


def add_local_layers(disk: DiskFolder, held: Path, since: str, before: Chain) -> bool:
    """Turns a shared disk into an increment on the layer `since`. Gives whether it could.

    Its links move to `held`, so that no layer is merged meanwhile.
    """
    chain = disk.layers().chain()
    if since not in chain:
        return False
    new = chain[: chain.index(since)]
    sizes = {name: (disk.path / name).stat().st_size for name in chain}
    if not _is_worth_it(before, new, sum(map(sizes.__getitem__, new)), sum(sizes.values())):
        return False
    make_dir(held.parent)
    whole = DiskFolder(disk.path.rename(held))
    put_placeholders(disk.path, before)
    disk.describe(whole.load())
    layers = before.layers
    for name in reversed(new):
        whole.put_layer_on(name, layers.top, disk)
        layers = layers.with_top(name, layers.top)
    disk.record(layers)
    return True


async def add_ceph_layer(
    folder: Path, disk: SnapshotDisk, image: RbdImage, since: str, until: str, before: Chain
) -> Layers | None:
    """Fills the folder with an increment between the snapshots of those IDs, if it can."""
    sizes = await image.snapshots()
    older, newer = snapshot_name(since), snapshot_name(until)
    if not 0 < sizes.get(older, 0) <= disk.size:
        return None
    extents = await image.changes(older, newer)
    name = new_layer_name("qcow2")
    if not _is_worth_it(before, [name], sum(length for _, length in extents), disk.size):
        return None
    await in_thread(put_placeholders, folder, before)
    await in_thread(DiskFolder(folder).create_layer, name, "", disk.size)
    await within_reserve(folder, image.as_stored.copy_extents(newer, extents, folder / name))
    await in_thread(DiskFolder(folder).name_parent, name, before.layers.top)
    return before.layers.with_top(name, before.layers.top)


def _is_worth_it(before: Chain, new: list[str], new_bytes: int, whole_bytes: int) -> bool:
    total = new_bytes + sum(before.files.get(name, (0, 0))[0] for name in before.layers.chain())
    is_short = len(before.layers.parents) + len(new) <= _MOST_LAYERS
    return is_short and total <= 2 * whole_bytes and before.files.keys().isdisjoint(new)
