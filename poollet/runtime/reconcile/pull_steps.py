"""Gives the space of deleted snapshots back under AppArmor, while the guest runs.

There, libvirt's profile lets QEMU write to no layer but the top. So the top takes over the data
of those below it. That changes nothing that the guest reads, and can stop at any point.
"""

import itertools
import shutil
from collections.abc import Sequence

from poollet.base.errors import Stale, Transient
from poollet.base.sizes import quantity
from poollet.base.tasks import in_thread
from poollet.images.saving import RESERVE
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.hypervisor.live_disks import Merge
from poollet.runtime.reconcile.situation import Situation
from poollet.runtime.snapshots.sharing import is_shared

# With so many layers that wait under a snapshot, the disk gets a copy of all and leaves them.
MOST_WAITING = 8


async def advance(vm: Situation, folder: DiskFolder) -> bool:
    """Gives whether that disk has any layers to pull."""
    chain = [str(each) for each in await in_thread(lambda: folder.paths(folder.layers().chain()))]
    disk = next((each for each in vm.seen.live_disks if list(each.chain) == chain), None)
    layers = await in_thread(_worth_pulling, folder)
    if not (disk and layers):
        return False
    is_under_way = await vm.guest.disks.merge_of(disk.target) is not Merge.NONE
    has_just_ended = (await vm.guest.observe()).live_disks != vm.seen.live_disks
    if not (is_under_way or has_just_ended):
        await in_thread(_require_room, folder, layers)
        await vm.guest.disks.start_pull(disk.target, base=[*disk.below, ""][len(layers)])
    return True


async def stop(vm: Situation) -> None:
    """Afterwards no pull is under way. Raises `Stale` if one has changed a disk."""
    layered = [each for each in vm.seen.live_disks if each.below]
    for disk in layered:
        if await vm.guest.disks.merge_of(disk.target) is not Merge.NONE:
            await vm.guest.disks.abort_merge(disk.target)
            if await vm.guest.disks.merge_of(disk.target) is not Merge.NONE:
                raise Transient("libvirt does not end the merge of its layers")
    if layered and (await vm.guest.observe()).live_disks != vm.seen.live_disks:
        raise Stale("a pull has just ended")


def _worth_pulling(folder: DiskFolder) -> list[str]:
    layers = folder.layers()
    own = [each for each in layers.chain()[1:] if each in layers.parents]
    waiting = [each for each in own if each in layers.mergeable and not is_shared(folder, each)]
    if len(waiting) >= MOST_WAITING:
        return own
    return [
        *itertools.takewhile(lambda each: not is_shared(folder, each), layers.spare_below_top())
    ]


def _require_room(folder: DiskFolder, layers: Sequence[str]) -> None:
    needed = min(sum(map(folder.bytes_used, layers)), folder.size()) + RESERVE
    if shutil.disk_usage(folder.path).free < needed:
        raise Transient(f"giving a snapshot's space back needs {quantity(needed)} of free space")
