"""Makes the rollback of a VM's several images all or nothing, whichever host ends it.

Each image first gets a snapshot whose name tells how many there are. These go only once all images
are rolled back. So if all of them are there, the images may be of two times, and otherwise not.
"""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from poollet.ceph.image import RbdImage, snapshot_name


@contextlib.asynccontextmanager
async def all_or_nothing(images: Sequence[RbdImage], vm_id: str) -> AsyncIterator[None]:
    """The body may shrink them. Afterwards each has its size again."""
    guard = f"{_prefix(vm_id)}{len(images)}"
    if not all([guard in await image.snapshots() for image in images]):
        for image in images:  # those of an earlier try may be of another time
            await image.remove_snapshot(guard)
        for image in images:
            await image.add_snapshot(guard)
    yield
    for image in images:
        await image.grow((await image.snapshots())[guard])
    for image in images:
        await image.remove_snapshot(guard)


async def undo_unfinished(images: Sequence[RbdImage], vm_id: str) -> None:
    """For a host that takes a VM over. No other may be able to write to them."""
    guarded = defaultdict(list)
    for image in images:
        for name in await image.snapshots():
            if name.startswith(_prefix(vm_id)):
                guarded[name].append(image)
    for name, some in guarded.items():
        if name == f"{_prefix(vm_id)}{len(some)}":
            for image in some:
                await image.roll_back(name)
        for image in some:
            await image.remove_snapshot(name)


def _prefix(vm_id: str) -> str:
    return snapshot_name(f"{vm_id}-before-restore-of-")
