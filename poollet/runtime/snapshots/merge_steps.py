"""The steps that give the space of deleted snapshots back.

A layer is copied into its parent, and then leaves the chain. Until then it hides all that the copy
changes, so a merge can stop at any point.
"""

import asyncio
import contextlib
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from poollet.base.errors import Stale, Transient
from poollet.base.files import remove_dir
from poollet.base.tasks import in_thread
from poollet.images.fetching.saving import require_space_to_merge
from poollet.images.qemu_img import LONGEST_COPY, format_of, qemu_img, qemu_img_blocking
from poollet.runtime.devices.volumes.disk_folder import DiskFolder, all_folders
from poollet.runtime.domain.observed import DefinedDisk, State, defined_disk
from poollet.runtime.hypervisor.live_disks import Merge
from poollet.runtime.jobs import Jobs
from poollet.runtime.model.device import Device
from poollet.runtime.snapshots import pull_steps, sharing
from poollet.runtime.snapshots.plan import has_merged, pulled_layers
from poollet.runtime.snapshots.quiesce import Quiescer
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Handlers

_FOR_A_SMALL_MERGE = 0.1  # seconds


class MergeSteps:
    """Deletes unneeded layers, and merges the others by block commit."""

    def __init__(self, store: Store, jobs: Jobs) -> None:
        self._jobs = jobs
        self._quiescer = Quiescer(store)
        self.handlers: Handlers = {
            Action.CLEAN_UP: self.clean_up,
            Action.NOTE_MERGE: self.note_merge,
        }

    async def clean_up(self, vm: StepContext) -> None:
        """Advances one merge. The plan asks for this until none is left."""
        if not self._is_merging_offline(vm):
            await self._jobs.cancel_step(vm.record.id)  # of a restore that was cancelled
        in_domain = {file for disk in (*vm.seen.disks, *vm.seen.live_disks) for file in disk.chain}
        folders = await in_thread(_remove_unneeded, vm, in_domain)
        if vm.record.migration:
            await self.stop(vm)
        else:
            in_guest = {file for disk in vm.seen.live_disks for file in disk.chain}
            unwritable = in_guest if vm.host.apparmor else set()
            for folder in folders:
                if await pull_steps.is_under_way(vm, folder):
                    return
                if layer := await in_thread(sharing.begin_merge, folder, unwritable):
                    await self._advance(vm, folder, layer)
                    return
                if in_guest and await pull_steps.advance(vm, folder):
                    return
        vm.progress.is_cleaned_up = True

    async def stop(self, vm: StepContext) -> None:
        """Afterwards no merge is under way. Raises `Stale` if that has changed any layer."""
        if self._is_merging_offline(vm):
            await self._jobs.cancel_step(vm.record.id)
        for folder in await in_thread(_merging_folders, vm):
            layers = await in_thread(folder.layers)
            (layer,) = await in_thread(folder.paths, [layers.merging])
            chain = [str(each) for each in await in_thread(folder.paths, layers.chain())]
            if has_merged(chain, str(layer), vm.seen):  # and its disk is not prepared yet
                await self._note_merged(vm, folder)
                raise Stale("the merge had ended")
            if disk := _disk_with(vm.seen.live_disks, layer):
                await vm.guest.disks.abort_merge(disk.target)
                if await vm.guest.disks.merge_of(disk.target) is not Merge.NONE:
                    raise Transient("libvirt does not end the merge of its layers")
                if (await vm.guest.observe()).disks != vm.seen.disks:
                    raise Stale("the merge has just ended")
            vm.progress.forget_layers()
            await in_thread(folder.record, replace(layers, merging=""))
            raise Stale("a merge was stopped")
        await pull_steps.stop(vm)

    async def note_merge(self, vm: StepContext, device: Device) -> None:
        folder = DiskFolder.of(vm.files, device)
        prepared = vm.progress.prepared_devices[device]
        recorded = defined_disk(prepared.xml).chain
        if has_merged(recorded, prepared.merging, vm.seen):
            await self._note_merged(vm, folder)
        else:
            vm.progress.forget_layers()
            count = pulled_layers(recorded, vm.seen)
            await in_thread(lambda: folder.record(folder.layers().pulled(count)))

    async def _advance(self, vm: StepContext, folder: DiskFolder, layer: str) -> None:
        layers = await in_thread(folder.layers)
        upper, lower = await in_thread(folder.paths, [layer, layers.parents[layer]])
        disk = _disk_with(vm.seen.live_disks, upper)
        if not disk:
            if await self._jobs.is_done(
                vm.record.id, "merge", str(upper), lambda _: _merge_files(folder, layer)
            ):
                await self._note_merged(vm, folder)
        elif not any(
            prepared.merging == str(upper) for prepared in vm.progress.prepared_devices.values()
        ):
            vm.progress.forget_layers()  # first, so that the plan can tell its end
        else:
            await self._advance_in_guest(vm, folder, disk, upper, lower)

    async def _advance_in_guest(
        self, vm: StepContext, folder: DiskFolder, disk: DefinedDisk, upper: Path, lower: Path
    ) -> None:
        disks = vm.guest.disks
        if await disks.merge_of(disk.target) is Merge.NONE:
            if (await vm.guest.observe()).live_disks != vm.seen.live_disks:
                return  # it has just ended
            await in_thread(_require_space, folder)
            is_top = disk.source == str(upper)
            await disks.start_merge(disk.target, str(upper), str(lower), is_top=is_top)
            await asyncio.sleep(_FOR_A_SMALL_MERGE)
        if await disks.merge_of(disk.target) is Merge.CAUGHT_UP:
            # Were the host to die before libvirt has noted it, nothing would tell the newer file.
            is_running = vm.seen.state is State.RUNNING and not vm.record.must_thaw
            async with self._quiescer.held(vm, freeze=False, pause=is_running):
                await disks.pivot(disk.target)

    async def _note_merged(self, vm: StepContext, folder: DiskFolder) -> None:
        vm.progress.forget_layers()
        in_guest = {file for disk in vm.seen.live_disks for file in disk.chain}
        await in_thread(_record_merged, folder, in_guest)

    def _is_merging_offline(self, vm: StepContext) -> bool:
        job = self._jobs.of_step(vm.record.id)
        return job is not None and job.kind == "merge"


def _disk_with(disks: Collection[DefinedDisk], layer: Path) -> DefinedDisk | None:
    return next((disk for disk in disks if str(layer) in disk.chain), None)


def _merging_folders(vm: StepContext) -> list[DiskFolder]:
    return [folder for folder in _readable_folders(vm) if folder.layers().merging]


def _readable_folders(vm: StepContext) -> list[DiskFolder]:
    """A damaged one is left as it is, and holds up no other."""
    readable = []
    for folder in all_folders(vm.files):
        with contextlib.suppress(Transient, OSError):
            folder.layers()
            readable.append(folder)
    return readable


def _remove_unneeded(vm: StepContext, in_domain: Collection[str]) -> list[DiskFolder]:
    """Gives the folders that it has gone through."""
    remove_dir(vm.files.restoring)
    folders = _readable_folders(vm)
    for folder in folders:
        layers = folder.layers()
        if layers != layers.without_unneeded():
            folder.record(layers.without_unneeded())
        for name in set(folder.own_files()) - layers.needed:
            if str(*folder.paths([name])) not in in_domain:
                folder.remove_layer(name)
    return folders


async def _merge_files(folder: DiskFolder, layer: str) -> None:
    await in_thread(_require_space, folder)
    source = await in_thread(folder.spelled_out, layer)
    await qemu_img("commit", "-q", "-d", source, deadline=LONGEST_COPY)  # -d leaves the layer whole


def _require_space(folder: DiskFolder) -> None:
    layers = folder.layers()
    unused_in_parent = folder.size(layers.merging) - folder.bytes_used(
        layers.parents[layers.merging]
    )
    growth = max(0, min(folder.bytes_used(layers.merging), unused_in_parent))
    require_space_to_merge(folder.path, growth)


def _record_merged(folder: DiskFolder, in_guest: Collection[str]) -> None:
    """We read no header, but whoever gets a disk out of a backup does. QEMU mends its own."""
    layers = folder.layers()
    parent = layers.parents[layers.merging]
    for child in folder.paths(layers.children_of(layers.merging)):
        if str(child) not in in_guest:
            backing = "-b", parent, "-F", format_of(Path(parent))
            qemu_img_blocking("rebase", "-q", "-u", "-f", "qcow2", *backing, child)
    folder.record(layers.merged())
