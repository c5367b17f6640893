"""Shortens a running guest's chain where its lower layers can't be written.

Clones share them, or AppArmor lets QEMU write only to the top. So the top takes over the data of
those below it. That changes nothing that the guest reads, and can stop at any point.
"""

import itertools
from collections.abc import Sequence

from poollet.base.errors import Stale, Transient
from poollet.base.tasks import in_thread
from poollet.images.fetching.saving import require_space_to_merge
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.domain.observed import DefinedDisk
from poollet.runtime.hypervisor.live_disks import Merge
from poollet.runtime.model.layers import Layers
from poollet.runtime.snapshots.sharing import is_shared
from poollet.runtime.steps.context import StepContext

# With so many layers that wait under a snapshot, the disk gets a copy of all and leaves them.
MOST_WAITING = 8
# The same for those that clones share. With all snapshots, the chain is then still short enough.
MOST_SHARED = 12


async def is_under_way(vm: StepContext, folder: DiskFolder) -> bool:
    """No merge of another kind may begin on that disk meanwhile."""
    layers = await in_thread(folder.layers)
    if layers.merging or len(layers.surplus) < MOST_SHARED:
        return False
    disk = await in_thread(_disk_of, vm, folder)
    return disk is not None and await vm.guest.disks.merge_of(disk.target) is not Merge.NONE


async def advance(vm: StepContext, folder: DiskFolder) -> bool:
    """Gives whether that disk has any layers to pull."""
    disk = await in_thread(_disk_of, vm, folder)
    layers = await in_thread(_worth_pulling, folder) if vm.host.apparmor else []
    layers = layers or _too_many(await in_thread(folder.layers))
    if not (disk and layers):
        return False
    is_committed = await vm.guest.disks.merge_of(disk.target) is not Merge.NONE
    has_just_ended = (await vm.guest.observe()).live_disks != vm.seen.live_disks
    if not (is_committed or has_just_ended):
        await in_thread(_require_space, folder, layers)
        await vm.guest.disks.start_pull(disk.target, base=[*disk.below, ""][len(layers)])
    return True


async def stop(vm: StepContext) -> None:
    """Afterwards no pull is under way. Raises `Stale` if one has changed a disk."""
    least = 1 if vm.host.apparmor else MOST_SHARED
    layered = [each for each in vm.seen.live_disks if len(each.below) >= least]
    for disk in layered:
        if await vm.guest.disks.merge_of(disk.target) is not Merge.NONE:
            await vm.guest.disks.abort_merge(disk.target)
            if await vm.guest.disks.merge_of(disk.target) is not Merge.NONE:
                raise Transient("libvirt does not end the merge of its layers")
    if layered and (await vm.guest.observe()).live_disks != vm.seen.live_disks:
        raise Stale("a pull has just ended")


def _disk_of(vm: StepContext, folder: DiskFolder) -> DefinedDisk | None:
    chain = tuple(map(str, folder.paths(folder.layers().chain())))
    return next((each for each in vm.seen.live_disks if each.chain == chain), None)


def _too_many(layers: Layers) -> list[str]:
    """The lowest stays shared, since it tends to have most of the data."""
    if len(layers.surplus) < MOST_SHARED:
        return []
    return layers.chain()[1 : layers.chain().index(layers.surplus[-1])]


def _worth_pulling(folder: DiskFolder) -> list[str]:
    layers = folder.layers()
    own = [each for each in layers.chain()[1:] if each in layers.parents]
    waiting = [each for each in own if each in layers.mergeable and not is_shared(folder, each)]
    if len(waiting) >= MOST_WAITING:
        return own
    return [
        *itertools.takewhile(lambda each: not is_shared(folder, each), layers.spare_below_top())
    ]


def _require_space(folder: DiskFolder, layers: Sequence[str]) -> None:
    require_space_to_merge(folder.path, min(sum(map(folder.bytes_used, layers)), folder.size()))
