"""The steps that bring a VM back to a snapshot, or give a new one its first disks."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Lasting, Transient, Waiting, describe
from poollet.base.tasks import in_thread
from poollet.runtime.host.firmware import is_installed
from poollet.runtime.jobs import Jobs
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.restores.rollback import roll_back, source_of
from poollet.runtime.restores.staging import Staging
from poollet.runtime.snapshots import snapshot_folder
from poollet.runtime.snapshots.steps import SnapshotSteps, require_space_for_snapshot
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Handlers

_UNDO_LASTS = 86400  # seconds


class RestoreSteps:
    """Stages a restore while the guest runs, and once it is committed replaces the disks."""

    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        feed: Feed,
        jobs: Jobs,
        snapshots: SnapshotSteps,
        targets: dict[str, extension.Target],
    ) -> None:
        self._options = options
        self._store = store
        self._feed = feed
        self._jobs = jobs
        self._snapshots = snapshots
        self._targets = targets
        self.handlers: Handlers = {
            Action.STAGE: self.stage,
            Action.STOP_FOR_RESTORE: lambda vm: vm.guest.cut_power(),
            Action.ROLL_BACK: self.roll_back,
        }

    async def stage(self, vm: StepContext) -> None:
        """It gives up at a failure, since a later try would come as a surprise."""
        assert vm.record.restore
        restore = vm.record.restore
        target = self._targets.get(vm.record.id)
        staging = Staging(self._options, self._store.records, target, vm.record)
        try:
            if not restore.is_origin:
                _require_known_disks(vm)
            if not await self._jobs.is_done(vm.record.id, "fetch", restore.id, staging.run):
                raise Waiting("fetching the state that it is restored to")
            snapshot = await in_thread(snapshot_folder.load, source_of(restore, vm.files))
            if not restore.is_origin:
                await in_thread(require_space_for_snapshot, vm.files, vm.record.wanted)
        except (Transient, OSError) as error:
            if isinstance(error, Waiting):
                raise
            problem = vm.files.hide_state_dir(describe(error))
            await self._change(vm, lambda now: now.with_restore_ended(restore.id, problem))
            self._feed.event(vm.record, "RestoreRefused", problem, warning=True)
        else:
            volumes = tuple(disk.name for disk in snapshot.disks)
            staged = replace(restore, is_staged=True, volumes=volumes)
            await self._change(vm, lambda now: replace(now, restore=staged))
        self._targets.pop(vm.record.id, None)

    async def roll_back(self, vm: StepContext) -> None:
        assert vm.record.restore
        restore = vm.record.restore
        if restore.undo and restore.undo.id not in vm.record.snapshots:
            expires_at = time.time_ns() // 1000 + _UNDO_LASTS * 10**6
            undo = replace(restore.undo, expires_at=expires_at)
            await self._snapshots.keep_present_state(vm, undo)
            self._feed.snapshot_changed(undo.name)
        source = source_of(restore, vm.files)
        snapshot = await in_thread(snapshot_folder.load, source)
        vm.progress.forget_layers()
        vm.progress.grown.clear()
        if not await self._jobs.is_done(
            vm.record.id, "rollback", restore.id, lambda _: roll_back(vm.record, vm.files, snapshot)
        ):
            raise Waiting("its disks are being restored")
        has_firmware = await self._has_firmware_of(vm, snapshot)
        if has_firmware:
            await in_thread(snapshot_folder.put_nvram, source, vm.files)
        if snapshot.has_tpm and restore.needs_own_tpm:
            message = "it has a new TPM: clone it with --keep-tpm if it needs what was sealed"
            self._feed.event(vm.record, "NewTpm", message)
        elif snapshot.has_tpm:
            await in_thread(
                snapshot_folder.put_tpm, source, vm.files, self._options.libvirt_tpm_dir
            )

        def restored(record: Record) -> Record:
            if has_firmware:
                hardware = replace(record.hardware, firmware=snapshot.firmware)
                record = replace(record, hardware=hardware)
            return record.with_restore_ended(restore.id)

        await self._change(vm, restored)
        self._feed.event(vm.record, "Restored", f"it has the state of snapshot {snapshot.name}")

    async def _has_firmware_of(self, vm: StepContext, snapshot: Snapshot) -> bool:
        """UEFI variables are of use only to the firmware that wrote them."""
        if not snapshot.firmware:
            return False
        if not vm.host.sees_firmware or await in_thread(is_installed, snapshot.firmware):
            return True
        message = f"it gets new UEFI variables, since this host lacks {snapshot.firmware.code}"
        self._feed.event(vm.record, "FirmwareDiffers", message, warning=True)
        return False

    async def _change(self, vm: StepContext, change: Callable[[Record], Record]) -> None:
        """Unless the restore was cancelled meanwhile."""

        def unless_cancelled(now: Record) -> Record:
            return change(now) if now.open_restore == vm.record.restore else now

        await self._store.update(vm.record.id, unless_cancelled)
        self._feed.restore_changed(vm.record)


def _require_known_disks(vm: StepContext) -> None:
    for device in vm.record.leaving:
        if device.kind == "volume":
            raise Lasting(f"{device} is being detached")
    if vm.progress.foreign_disks:
        raise Lasting(vm.progress.foreign_disks[0].message)
    for device in vm.record.wanted:
        if device.kind == "volume" and device not in vm.progress.prepared_devices:
            raise Lasting(f"{device} is not ready")
