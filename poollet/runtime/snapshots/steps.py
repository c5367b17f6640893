"""The steps that take and remove snapshots."""

import asyncio
import shutil
import time
from collections.abc import Sequence

from msgspec.structs import replace

from iri.snapshots import Consistency, SnapshotStage
from poollet.base.errors import Lasting, Transient, describe
from poollet.base.tasks import in_thread
from poollet.base.text import quantity
from poollet.ceph.image import RbdImage, snapshot_name
from poollet.images.fetching.saving import RESERVE
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.domain.observed import State, defined_disk
from poollet.runtime.host.layout import MachineFiles, tpm_files
from poollet.runtime.model.device import Device
from poollet.runtime.model.layers import MOST_LAYERS
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot, SnapshotDisk
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots import snapshot_folder
from poollet.runtime.snapshots.disks import as_disk, ceph_image_of, ceph_images_of
from poollet.runtime.snapshots.plan import lagging_disks, to_be_cleared
from poollet.runtime.snapshots.quiesce import Quiescer
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Handlers

_SPACE_FOR_CHANGES = 0.1  # of the data that a snapshot holds


class SnapshotSteps:
    """The handlers of those steps."""

    def __init__(self, options: RuntimeOptions, store: Store, feed: Feed) -> None:
        self._tpm_dir = options.libvirt_tpm_dir
        self._store = store
        self._feed = feed
        self._quiescer = Quiescer(store)
        self.handlers: Handlers = {
            Action.LET_GO: self._quiescer.let_go,
            Action.FOLLOW_TOP: self.follow_top,
            Action.TAKE_SNAPSHOT: self.take,
            Action.CLEAR_SNAPSHOTS: self.clear,
        }

    async def take(self, vm: StepContext) -> None:
        """One that fails is not tried again: its instant is over."""
        snapshots = vm.record.snapshots.values()
        snapshot = next(each for each in snapshots if each.stage is SnapshotStage.WANTED)
        try:
            volumes = _volumes_of(vm)
            snapshot = await _with_disks(snapshot, vm, volumes)
            if snapshot.has_tpm:
                await in_thread(self._require_tpm_state, vm)
            await in_thread(require_space_for_snapshot, vm.files, volumes)
            await self._note(vm, replace(snapshot, stage=SnapshotStage.TAKING))
            snapshot = await self._capture(vm, snapshot, volumes)
        except (Transient, OSError) as error:
            message = vm.files.hide_state_dir(describe(error))
            await self._note(vm, replace(snapshot, stage=SnapshotStage.FAILED, message=message))
            self._feed.event(vm.record, "SnapshotFailed", message, warning=True)
        else:
            await self._note(vm, snapshot)
            self._feed.event(vm.record, "SnapshotTaken", f"snapshot {snapshot.name} was taken")

    async def keep_present_state(self, vm: StepContext, snapshot: Snapshot) -> None:
        """Of a VM that is off for a restore. Unlike `take`, it is repeated until it has worked."""
        volumes = await in_thread(_volumes_with_data, vm)
        snapshot = await _with_disks(snapshot, vm, volumes)
        await in_thread(snapshot_folder.remove, vm.files, snapshot.id)
        for image in ceph_images_of(vm.record).values():
            await image.remove_snapshot(snapshot_name(snapshot.id))
        snapshot = await self._capture(vm, snapshot, volumes)
        await self._store.update(vm.record.id, lambda now: now.with_snapshot(snapshot))

    async def follow_top(self, vm: StepContext, device: Device) -> None:
        top = defined_disk(vm.progress.prepared_devices[device].xml).source
        await vm.guest.disks.switch({device.target: top}, vm.seen.live_disks)

    async def clear(self, vm: StepContext) -> None:
        """One that fails holds up no other."""
        failures = []
        for snapshot in to_be_cleared(vm.record):
            try:
                await self._clear(vm, snapshot)
            except (Transient, OSError) as error:
                failures.append(error)
        if failures:
            raise failures[0]

    async def remove_from_ceph(self, vm: StepContext, device: Device) -> None:
        """For a deleted VM, whose Volume may outlive it. An absent Ceph must not keep the VM."""
        if not (device.is_remote and vm.record.snapshots):
            return
        try:
            image = ceph_image_of(device)
            for snapshot_id in vm.record.snapshots:
                await image.remove_snapshot(snapshot_name(snapshot_id))
        except Transient as error:
            self._warn_of_remains(vm, f"its snapshots stay in {describe(error)}")

    async def _capture(
        self, vm: StepContext, snapshot: Snapshot, volumes: Sequence[Device]
    ) -> Snapshot:
        local = [each for each in volumes if each.is_local_disk]
        images = [ceph_image_of(each) for each in volumes if each.is_remote]
        vm.progress.forget_layers()
        new_tops = {}
        for device in local:
            folder = DiskFolder.of(vm.files, device)
            if vm.seen.active or not await in_thread(_mark_if_unchanged, folder, snapshot.id):
                new_tops[device.target] = await in_thread(_mark_and_cover, folder, snapshot.id)
        before = await in_thread(snapshot_folder.firmware_state, vm.files, self._tpm_dir)

        is_running = vm.seen.state is State.RUNNING
        freeze = is_running and vm.seen.agent_connected
        # Only local disks can be switched together.
        pause = is_running and bool(images) and len(volumes) > 1
        async with self._quiescer.held(vm, freeze=freeze, pause=pause) as why_not_frozen:
            taken_at = time.time_ns() // 1000
            if new_tops and vm.seen.active:
                await vm.guest.disks.switch(new_tops, vm.seen.live_disks)
            await _add_to_all(images, snapshot_name(snapshot.id))

        state = await in_thread(snapshot_folder.firmware_state, vm.files, self._tpm_dir)
        if state != before:
            raise Transient("its UEFI variables or its TPM changed just then: take another")
        if not vm.seen.active:
            consistency = Consistency.OFF
        elif freeze and not why_not_frozen:
            consistency = Consistency.FROZEN
        else:
            consistency = Consistency.CRASH
        snapshot = replace(
            snapshot,
            stage=SnapshotStage.READY,
            taken_at=taken_at,
            consistency=consistency,
            message=f"the guest could not be frozen: {why_not_frozen}" if why_not_frozen else "",
        )
        await in_thread(snapshot_folder.publish, vm.files, snapshot, state)
        return snapshot

    async def _clear(self, vm: StepContext, snapshot: Snapshot) -> None:
        if snapshot.stage is SnapshotStage.TAKING:
            message = "poollet was interrupted while it took it: take another"
            await self._note(vm, replace(snapshot, stage=SnapshotStage.FAILED, message=message))
        await in_thread(snapshot_folder.remove, vm.files, snapshot.id)
        for disk in snapshot.disks:
            if disk.folder:
                await in_thread(_unmark, DiskFolder(vm.files.volumes / disk.folder), snapshot.id)
        vm.progress.is_cleaned_up = False
        images = ceph_images_of(vm.record)
        for image in images.values():
            await image.remove_snapshot(snapshot_name(snapshot.id))
        for disk in snapshot.disks:
            if disk.ceph_image and disk.ceph_image not in images:
                self._warn_of_remains(
                    vm, f"{snapshot.name} stays in the detached {disk.ceph_image}"
                )

        def cleared(record: Record) -> Record:
            now = record.snapshots[snapshot.id]
            if now.stage is SnapshotStage.UNWANTED:
                return record.without_snapshot(now.id)
            return record.with_snapshot(replace(now, disks=()))

        await self._store.update(vm.record.id, cleared)
        self._feed.snapshot_changed(snapshot.name)

    async def _note(self, vm: StepContext, snapshot: Snapshot) -> None:
        def noted(record: Record) -> Record:
            if record.snapshots[snapshot.id].stage is SnapshotStage.UNWANTED:  # meanwhile
                return record.with_snapshot(replace(snapshot, stage=SnapshotStage.UNWANTED))
            return record.with_snapshot(snapshot)

        await self._store.update(vm.record.id, noted)
        if snapshot.stage is not SnapshotStage.TAKING:
            self._feed.snapshot_changed(snapshot.name)

    def _require_tpm_state(self, vm: StepContext) -> None:
        """Without it, a restore would take the TPM for one that was never used."""
        has_run = vm.files.serial_log(selinux=vm.host.selinux).exists()
        if has_run and not tpm_files(self._tpm_dir, vm.record.id):
            raise Lasting(
                f"its TPM has no state in {self._tpm_dir}: start it, or check --libvirt-tpm-dir"
            )

    def _warn_of_remains(self, vm: StepContext, message: str) -> None:
        self._feed.event(vm.record, "SnapshotLeftInCeph", message, warning=True)


def _volumes_of(vm: StepContext) -> list[Device]:
    """Those that the guest has. Raises if their present state is not certain."""
    record = vm.record
    if vm.seen.state is State.ABSENT:
        raise Lasting("the VM has no disks yet")
    if vm.progress.foreign_disks:
        raise Lasting(vm.progress.foreign_disks[0].message)
    if record.must_thaw or record.must_resume:
        raise Lasting("the guest has yet to be thawed after the last snapshot")
    if vm.seen.only_in_qemu or lagging_disks(record, vm.seen, vm.progress):
        raise Lasting("libvirt has lost track of a device: restart the Machine")
    volumes = [
        device
        for device in record.wanted
        if device.kind == "volume" and vm.seen.has(device) and not record.is_blocked(device)
    ]
    for device in volumes:
        if device not in vm.progress.prepared_devices:
            raise Lasting(f"{device} is not ready")
        if len(defined_disk(vm.progress.prepared_devices[device].xml).chain) >= MOST_LAYERS:
            raise Lasting(f"{device} has {MOST_LAYERS} layers: let it run, and it merges them")
    return volumes


def _volumes_with_data(vm: StepContext) -> list[Device]:
    return [
        device
        for device in vm.record.wanted
        if (device.is_remote and device.volume.connection.driver == "ceph")
        or (device.is_local_disk and DiskFolder.of(vm.files, device).path.exists())
    ]


async def _with_disks(snapshot: Snapshot, vm: StepContext, volumes: Sequence[Device]) -> Snapshot:
    disks = await asyncio.gather(*(_described(each, vm) for each in volumes))
    hardware = vm.record.hardware
    return replace(
        snapshot, disks=tuple(disks), firmware=hardware.firmware, has_tpm=hardware.platform.tpm
    )


async def _described(device: Device, vm: StepContext) -> SnapshotDisk:
    """Ceph is asked here, so that no guest is paused while it is away."""
    if device.is_remote:
        size = await ceph_image_of(device).as_stored.size()
    else:
        size = await in_thread(DiskFolder.of(vm.files, device).size)
    return replace(as_disk(device, vm.files), size=size)


def require_space_for_snapshot(files: MachineFiles, volumes: Sequence[Device]) -> None:
    """From here on, whatever the guest overwrites takes new space."""
    folders = [DiskFolder.of(files, each) for each in volumes if each.is_local_disk]
    held = sum(folder.bytes_used(folder.layers().top) for folder in folders)
    needed = RESERVE + int(held * _SPACE_FOR_CHANGES)
    if folders and shutil.disk_usage(files.folder).free < needed:
        raise Transient(f"the host has less free space than the {quantity(needed)} that it needs")


def _mark_if_unchanged(folder: DiskFolder, snapshot_id: str) -> bool:
    """A stopped guest that has written nothing since its last snapshot needs no further layer."""
    layers = folder.layers()
    parent = layers.parents[layers.top]
    if parent not in layers.parents or not folder.adds_nothing(layers.top, parent):
        return False
    folder.record(replace(layers, marks=layers.marks | {snapshot_id: parent}))
    return True


def _mark_and_cover(folder: DiskFolder, snapshot_id: str) -> str:
    """Gives the new top. While it is empty, the disk reads the same with it as without."""
    layers = folder.layers()
    top = folder.new_overlay(layers.top)
    folder.record(layers.with_snapshot(snapshot_id, top))
    return str(*folder.paths([top]))


def _unmark(folder: DiskFolder, snapshot_id: str) -> None:
    if folder.path.exists() and snapshot_id in (layers := folder.layers()).marks:
        folder.record(layers.without_snapshot(snapshot_id))


async def _add_to_all(images: Sequence[RbdImage], name: str) -> None:
    """All have ended when it returns, so that none comes after the clean-up."""
    jobs = (image.add_snapshot(name) for image in images)
    for result in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
