"""The steps that concern a whole domain. Each is safe to repeat."""

from msgspec.structs import replace

from poollet.base.errors import Lasting
from poollet.base.tasks import in_thread
from poollet.runtime.devices.steps import DeviceSteps
from poollet.runtime.devices.volumes import retained
from poollet.runtime.domain.observed import State
from poollet.runtime.domain.seed import has_seed
from poollet.runtime.host.firmware import find_firmware
from poollet.runtime.host.serial_log import mark_start
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile import first_boot
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Handlers, Step


class DomainSteps:
    """The handlers of those steps."""

    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        inventory: Inventory,
        feed: Feed,
        devices: DeviceSteps,
    ) -> None:
        self._options = options
        self._store = store
        self._inventory = inventory
        self._feed = feed
        self._devices = devices
        self.handlers: Handlers = {
            Action.INHERIT: self.inherit,
            Action.NOTE_STOP: self.note_stop,
            Action.APPLY_HARDWARE: self.apply_hardware,
            Action.TAKE_OVER: self.take_over,
            Action.KEEP_FIRMWARE: self.keep_firmware,
            Action.DEFINE: self.define,
            Action.START: self.start,
            Action.RESUME: self.resume,
            Action.SHUT_DOWN: self.shut_down,
            Action.CUT_POWER: self.cut_power,
        }

    async def inherit(self, vm: StepContext) -> None:
        try:
            await in_thread(retained.inherit, vm.record, vm.files)
        except Lasting:
            if not vm.record.deleted_at:
                raise
            # It has nothing to leave, and an empty folder would hide that from the next.
            await self._store.update(vm.record.id, lambda now: replace(now, leaves_disks_to=""))
        has_layers = await in_thread(lambda: any(vm.files.volumes.glob("*/layer-*")))
        await self._store.update(
            vm.record.id, lambda now: replace(now, inherits="", has_layers=has_layers)
        )

    async def note_stop(self, vm: StepContext) -> None:
        await self._store.update(vm.record.id, lambda now: replace(now, must_stop=False))

    async def apply_hardware(self, vm: StepContext) -> None:
        await self._store.update(vm.record.id, Record.with_next_hardware_applied)
        self._inventory.capacity_was_freed()
        if changes := ", ".join(vm.record.pending_changes):
            self._feed.event(vm.record, "HardwareChanged", f"its hardware was changed: {changes}")

    async def take_over(self, vm: StepContext) -> None:
        from poollet.runtime.snapshots.ceph_copy import CephCopies

        if not vm.seen.active:
            await self._devices.require_own_devices(vm)
            await CephCopies(self._options, self._store, self._feed).read(vm)
        await self._store.update(vm.record.id, lambda now: replace(now, lacks_ceph_copy=False))

    async def keep_firmware(self, vm: StepContext) -> None:
        hardware = vm.record.hardware
        firmware = vm.seen.firmware or await in_thread(
            find_firmware,
            vm.host.architecture,
            hardware.machine_type,
            vm.files.nvram,
            hardware.platform.secure_boot,
        )

        def with_firmware(record: Record) -> Record:
            return replace(record, hardware=replace(record.hardware, firmware=firmware))

        await self._store.update(vm.record.id, with_firmware)

    async def define(self, vm: StepContext) -> None:
        assert vm.definition
        if vm.definition.validation_error:
            raise Lasting(vm.definition.validation_error)
        if not vm.record.holds_capacity:
            await self._inventory.reclaim_capacity(vm.record.id)
        # First, as a record that is rebuilt from the domain gets its secrets from these files.
        await in_thread(first_boot.write_files, vm.record, vm.files)
        if vm.seen.active and has_seed(vm.record):
            await in_thread(first_boot.update_seed, vm.record, _prepared_nics(vm), vm.files)
        # Preparing takes time, in which someone may have changed a disk.
        await vm.guest.define(vm.definition.xml, over=vm.seen.disks)

    async def start(self, vm: StepContext) -> None:
        await self._store.update(vm.record.id, lambda now: replace(now, unconfirmed_hot_plugs=()))
        await self._devices.require_own_devices(vm)
        if has_seed(vm.record):
            await in_thread(first_boot.write_seed, vm.record, _prepared_nics(vm), vm.files)
        await in_thread(_mark_serial_log, vm)
        vm.progress.swept.clear()
        try:
            await vm.guest.start()
        except Exception:
            await self._devices.prepare_again(vm, vm.progress.prepared_devices)
            if vm.record.hardware.firmware and not vm.progress.foreign_disks:
                # libvirt ties a definition to a firmware descriptor, which an upgrade may remove.
                await self.define(vm)
            raise
        await self._devices.note_use(vm)
        self._feed.event(vm.record, "Started", "the VM started")

    async def resume(self, vm: StepContext) -> None:
        if vm.seen.state is State.ASLEEP:
            await vm.guest.wake_up()
            self._feed.event(vm.record, "Woken", "the guest went to sleep, and was woken")
        else:
            await vm.guest.resume()

    async def shut_down(self, vm: StepContext) -> None:
        times_asked = vm.progress.attempts[Step(Action.SHUT_DOWN)].count
        # The button comes first: a guest's agent may be connected and yet not answer.
        await vm.guest.shut_down(by_agent=vm.seen.agent_connected and times_asked == 2)

    async def cut_power(self, vm: StepContext) -> None:
        await vm.guest.cut_power()
        message = "the guest did not shut down in time, so its power was cut"
        self._feed.event(vm.record, "PowerCut", message, warning=True)


def _prepared_nics(vm: StepContext) -> list[Device]:
    return [nic for nic in vm.record.nics if nic in vm.progress.prepared_devices]


def _mark_serial_log(vm: StepContext) -> None:
    if vm.record.probe and vm.record.probe.kind == "serial":
        mark_start(vm.files.serial_mark, vm.files.serial_log(selinux=vm.host.selinux))
    elif vm.files.serial_mark.exists():
        vm.files.serial_mark.unlink()
