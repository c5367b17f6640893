"""The steps that bring a VM back to a snapshot, or give a new one its first disks."""

from collections.abc import Callable

from msgspec.structs import replace

from poollet.base.errors import Lasting, Transient, Waiting, describe
from poollet.base.tasks import in_thread
from poollet.runtime.host.firmware import is_installed
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.situation import Situation
from poollet.runtime.snapshots import snapshot_folder
from poollet.runtime.snapshots.jobs import Jobs
from poollet.runtime.snapshots.rollback import roll_back, source_of
from poollet.runtime.snapshots.staging import Staging
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store


class RestoreSteps:
    def __init__(self, options: RuntimeOptions, store: Store, feed: Feed, jobs: Jobs) -> None:
        self._options = options
        self._store = store
        self._feed = feed
        self._jobs = jobs

    async def stage(self, vm: Situation) -> None:
        """A VM that has a state gives up at a failure. A later try would come as a surprise."""
        assert vm.record.restore
        restore = vm.record.restore
        staging = Staging(self._options, self._store.records, self._jobs, vm.record)
        try:
            if not restore.is_origin:
                _require_known_disks(vm)
            if not await self._jobs.is_done(vm.record.id, f"stage {restore}", staging.run):
                raise Waiting("fetching the state that it is restored to")
            snapshot = await in_thread(snapshot_folder.load, source_of(restore, vm.files))
        except (Transient, OSError) as error:
            if restore.is_origin or isinstance(error, Waiting):
                raise
            problem = vm.files.hide_state_dir(describe(error))
            await self._change(vm, lambda now: now.with_restore_ended(problem))
            self._feed.event(vm.record, "RestoreRefused", problem, warning=True)
        else:
            volumes = {device.name for device in vm.record.devices if device.kind == "volume"}
            replaces_all = volumes <= {disk.name for disk in snapshot.disks}
            begun = replace(restore, has_begun=True, replaces_all_disks=replaces_all)
            await self._change(vm, lambda now: replace(now, restore=begun))
        self._jobs.targets.pop(vm.record.id, None)

    async def roll_back(self, vm: Situation) -> None:
        assert vm.record.restore
        restore = vm.record.restore
        source = source_of(restore, vm.files)
        snapshot = await in_thread(snapshot_folder.load, source)
        vm.progress.forget_layers()
        vm.progress.grown.clear()
        if not await self._jobs.is_done(
            vm.record.id, f"roll back {restore}", lambda _: roll_back(vm.record, vm.files, snapshot)
        ):
            raise Waiting("its disks are being restored")
        has_firmware = await self._has_firmware_of(vm, snapshot)
        if has_firmware:
            await in_thread(snapshot_folder.put_nvram, source, vm.files)
        if snapshot.has_tpm:
            await in_thread(
                snapshot_folder.put_tpm, source, vm.files, self._options.libvirt_tpm_dir
            )

        def restored(record: Record) -> Record:
            if has_firmware:
                hardware = replace(record.hardware, firmware=snapshot.firmware)
                record = replace(record, hardware=hardware)
            return record.with_restore_ended()

        await self._change(vm, restored)
        self._feed.event(vm.record, "Restored", f"it has the state of snapshot {snapshot.name}")

    async def _has_firmware_of(self, vm: Situation, snapshot: Snapshot) -> bool:
        """UEFI variables are of use only to the firmware that wrote them."""
        if not snapshot.firmware:
            return False
        if not vm.host.sees_firmware or await in_thread(is_installed, snapshot.firmware):
            return True
        message = f"it gets new UEFI variables, since this host lacks {snapshot.firmware.code}"
        self._feed.event(vm.record, "FirmwareDiffers", message, warning=True)
        return False

    async def _change(self, vm: Situation, change: Callable[[Record], Record]) -> None:
        """Unless the restore was withdrawn meanwhile."""
        await self._store.update(
            vm.record.id, lambda now: change(now) if now.restore == vm.record.restore else now
        )


def _require_known_disks(vm: Situation) -> None:
    if vm.progress.foreign_disks:
        raise Lasting(vm.progress.foreign_disks[0].message)
    for device in vm.record.wanted:
        if device.kind == "volume" and device not in vm.progress.plugs:
            raise Lasting(f"{device} is not ready")
