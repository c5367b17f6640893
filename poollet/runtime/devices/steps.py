"""The steps that concern one volume or NIC. Each is safe to repeat."""

from collections.abc import Iterable

from msgspec.structs import replace

from poollet.base.errors import Lasting, Stale, Waiting
from poollet.runtime.devices.driver import TakenOver
from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.domain.definition import device_xml
from poollet.runtime.domain.markup import text_of
from poollet.runtime.domain.tuning import CANNOT_LIMIT, can_be_limited, driver_of
from poollet.runtime.hypervisor import Declined
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record
from poollet.runtime.state.store import Store
from poollet.runtime.steps.context import StepContext
from poollet.runtime.steps.step import Action, Handlers, Step


class DeviceSteps:
    """The handlers of those steps."""

    def __init__(self, store: Store, drivers: Drivers) -> None:
        self._store = store
        self._drivers = drivers
        self.handlers: Handlers = {
            Action.PREPARE: self.prepare,
            Action.SWEEP: self.sweep,
            Action.PLUG: self.plug,
            Action.GROW: self.grow,
            Action.UNPLUG: self.unplug,
            Action.DROP: lambda vm, device: vm.guest.drop_from_definition(device.alias),
            Action.RELEASE: self.release,
            Action.CHANGE_MEDIUM: self.change_medium,
        }

    async def prepare(self, vm: StepContext, device: Device) -> None:
        driver = self._drivers.of(device)
        if vm.seen.has(device):
            await driver.check_still_there(vm.record, device)
        prepared = await driver.prepare(vm.record, device)
        rate = vm.record.wanted_hardware.tuning.nic_rate
        if device.kind == "nic" and rate and not can_be_limited(prepared.xml):
            raise Lasting(CANNOT_LIMIT)
        vm.progress.prepared_devices[device] = prepared

    async def prepare_again(self, vm: StepContext, devices: Iterable[Device]) -> None:
        """What was prepared may have gone since: a secret with its daemon, or a network."""
        for device in list(devices):
            if not device.leaving:
                await self.prepare(vm, device)

    async def sweep(self, vm: StepContext, device: Device) -> bool:
        """Gives False, and sweeps nothing, if QEMU has the device after all."""
        driver = self._drivers.of(device)
        if await driver.has_remains(vm.record, device):
            seen = await vm.guest.observe(unconfirmed_hot_plugs=[device.alias])
            if device.alias in seen.live:
                await self._note_hot_plug(vm, device, unconfirmed=True)
                return False
            await driver.sweep(vm.record, device)
        vm.progress.swept.add(device)
        return True

    async def plug(self, vm: StepContext, device: Device) -> None:
        _require_hot_plug(vm, device)
        await self._drivers.of(device).before_hot_plug(vm.record, device)
        xml = device_xml(vm.record, device, vm.progress.prepared_devices[device])
        if xml.find("model[@type='virtio']") is not None and vm.seen.is_denied_vhost:
            driver_of(xml).set("name", "qemu")  # until the next power-on
        await self._clear_remains_in_qemu(vm, device)
        # Should libvirtd die now, the guest may get the device without libvirt knowing.
        await self._note_hot_plug(vm, device, unconfirmed=True)
        vm.progress.swept.discard(device)
        try:
            await vm.guest.plug(text_of(xml))
        except Declined:
            await self._note_hot_plug(vm, device, unconfirmed=False)
            await self.prepare_again(vm, [device])
            raise
        await self._note_hot_plug(vm, device, unconfirmed=False)
        await self._drivers.of(device).in_use(vm.record, device)

    async def note_use(self, vm: StepContext) -> None:
        """Tells the drivers that the guest has begun to run on this host."""
        for device in vm.record.wanted:
            await self._drivers.of(device).in_use(vm.record, device)

    async def require_own_devices(self, vm: StepContext) -> None:
        """Comes before anything that writes to them."""
        if vm.record.must_blocklist:
            await self._take_over(vm)
        elif not vm.progress.has_run:
            try:
                await self._before_first_start(vm.record)
            except TakenOver as why:
                assert vm.record.restore
                ending = vm.record.restore.id, str(why)
                await self._store.update(vm.record.id, lambda now: now.with_restore_ended(*ending))
                await self._before_first_start(self._store.get(vm.record.id))
                raise Stale("its restore has ended") from None

    async def _before_first_start(self, record: Record) -> None:
        for device in record.wanted:
            await self._drivers.of(device).before_first_start(record, device)

    async def _take_over(self, vm: StepContext) -> None:
        """From a fenced host."""
        for driver in self._drivers.all:
            devices = [each for each in vm.record.wanted if self._drivers.of(each) is driver]
            await driver.take_over(vm.record, devices)
        await self._store.update(vm.record.id, lambda now: replace(now, must_blocklist=False))

    async def change_medium(self, vm: StepContext, cdrom: Device) -> None:
        xml = device_xml(vm.record, cdrom, vm.progress.prepared_devices[cdrom])
        await vm.guest.change_medium(text_of(xml))

    async def let_go_of_disc(self, vm: StepContext, cdrom: Device) -> None:
        await self._drivers.cdroms.release(vm.record, cdrom)

    async def grow(self, vm: StepContext, device: Device) -> None:
        if vm.seen.active:
            await self._grow_in_guest(vm, device)
        else:
            await self._drivers.of(device).grow(vm.record, device, running=False)
        vm.progress.grown.add(device)

    async def unplug(self, vm: StepContext, device: Device) -> None:
        _require_hot_plug(vm, device)
        only_in_qemu = device.alias in vm.seen.only_in_qemu
        await vm.guest.ask_to_unplug(device.alias, only_in_qemu=only_in_qemu)
        if vm.progress.attempts[Step(Action.UNPLUG, device)].count > 2:
            raise Waiting("the guest has not let go of it yet, and is asked again")

    async def release(self, vm: StepContext, device: Device) -> None:
        if not await self.sweep(vm, device):
            return
        await self._clear_remains_in_qemu(vm, device)
        await self._note_hot_plug(vm, device, unconfirmed=False)
        await self._drivers.of(device).release(vm.record, device)
        await self._store.update(vm.record.id, lambda record: record.without(device))

    async def _grow_in_guest(self, vm: StepContext, device: Device) -> None:
        present = await vm.guest.disk_size(device.target)
        if present >= vm.progress.prepared_devices[device].size:
            return
        growth = await self._drivers.of(device).grow(vm.record, device, running=True)
        if growth.size <= present:
            return
        if growth.size - present < growth.header:
            raise Waiting("it grew by less than its LUKS header, which shows at the next power-on")
        await vm.guest.resize(device.target, growth.size, growth.header)

    async def _note_hot_plug(self, vm: StepContext, device: Device, *, unconfirmed: bool) -> None:
        def noted(record: Record) -> Record:
            aliases = [alias for alias in record.unconfirmed_hot_plugs if alias != device.alias]
            if unconfirmed:
                aliases.append(device.alias)
            return replace(record, unconfirmed_hot_plugs=tuple(aliases))

        await self._store.update(vm.record.id, noted)

    async def _clear_remains_in_qemu(self, vm: StepContext, device: Device) -> None:
        if vm.seen.active and device.alias in vm.record.unconfirmed_hot_plugs:
            await vm.guest.clear_remains(device.alias)


def _require_hot_plug(vm: StepContext, device: Device) -> None:
    if device.kind == "volume" and vm.record.hardware.platform.bus_of(device.name) == "sata":
        raise Waiting("a SATA disk comes and goes only at a restart")
