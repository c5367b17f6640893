"""The steps that end a deleted VM, and that bring one back. Each is safe to repeat."""

import contextlib
import errno
from collections.abc import AsyncIterator

from msgspec.structs import replace

from iri.keys import TRASH_PURGED, machine_name
from poollet.base.errors import Stale
from poollet.base.files import remove_dir
from poollet.base.tasks import in_thread
from poollet.runtime.devices.steps import DeviceSteps
from poollet.runtime.devices.volumes import retained
from poollet.runtime.devices.volumes.disk_folder import delete_adopted_disks
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Handlers
from poollet.runtime.trash import folders
from poollet.runtime.trash.trash import Trash


class DeletionSteps:
    """The handlers of those steps."""

    def __init__(
        self, options: RuntimeOptions, store: Store, feed: Feed, devices: DeviceSteps, trash: Trash
    ) -> None:
        self._tpm_dir = options.libvirt_tpm_dir
        self._store = store
        self._feed = feed
        self._devices = devices
        self._trash = trash
        self.handlers: Handlers = {
            Action.UNDEFINE: self.undefine,
            Action.PURGE: self.purge,
            Action.UNDELETE: self.undelete,
        }

    async def undefine(self, vm: StepContext) -> None:
        if vm.record.goes_to_trash:
            local = {each.alias for each in vm.record.devices if each.is_local_disk}
            disks = [each.source for each in vm.seen.disks if each.alias in local]
            async with self._unless_full(vm):
                await in_thread(folders.keep_from_domain, vm.files, self._tpm_dir, disks)
        await vm.guest.undefine()

    async def purge(self, vm: StepContext) -> None:
        for cdrom in vm.record.all_cdroms:
            await self._devices.let_go_of_disc(vm, cdrom)
        if vm.record.leaves_disks_to:
            await in_thread(retained.leave, vm.record, vm.files)
        if vm.record.goes_to_trash:
            async with self._unless_full(vm):
                await self._trash.put(vm.record, vm.files)
        await in_thread(_remove_files, vm)
        await self._store.commit(vm.record.id, lambda: None)

    async def undelete(self, vm: StepContext) -> None:
        await self._trash.take_back(vm.record, vm.files)
        await self._store.update(vm.record.id, lambda now: replace(now, undeletes=""))
        self._feed.event(vm.record, "Undeleted", "its files are back from the trash")
        for snapshot in vm.record.snapshots.values():
            self._feed.snapshot_changed(snapshot.name)

    @contextlib.asynccontextmanager
    async def _unless_full(self, vm: StepContext) -> AsyncIterator[None]:
        """A deletion must free a full disk, where the trash would be purged at once anyway."""
        try:
            yield
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            await self._store.update(vm.record.id, lambda now: replace(now, trashed_devices=None))
            message = (
                f"the host's disk is full, so {machine_name(vm.record.labels)} skips the trash"
            )
            self._feed.host_event(TRASH_PURGED, message)
            raise Stale(message) from None


def _remove_files(vm: StepContext) -> None:
    serial_log = vm.files.serial_log(selinux=vm.host.selinux)
    for rotated in serial_log.parent.glob(serial_log.name + "*"):
        rotated.unlink()
    delete_adopted_disks(vm.files.volumes)
    remove_dir(vm.files.folder)
