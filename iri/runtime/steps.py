"""Carries out one step of a plan. Each is safe to repeat."""

from dataclasses import dataclass

from msgspec.structs import replace

from iri.base.files import make_dir, remove_dir, write_file
from iri.base.tasks import in_thread
from iri.runtime.domain import Definition, Observed, device_xml
from iri.runtime.driver import Waiting
from iri.runtime.drivers import Drivers
from iri.runtime.feed import Feed
from iri.runtime.firmware import find_firmware, write_efi_vars
from iri.runtime.host import Host
from iri.runtime.hypervisor import Declined, Guest
from iri.runtime.inventory import Inventory
from iri.runtime.layout import MachineFiles
from iri.runtime.markup import tag, text_of
from iri.runtime.plan import Action, Attempt, Progress, Step
from iri.runtime.record import Device, Record
from iri.runtime.seed import has_seed, seed_image, update_seed
from iri.runtime.store import Store
from iri.runtime.volumes.local import delete_adopted_disks


@dataclass
class Steps:
    record: Record
    seen: Observed
    progress: Progress
    definition: Definition | None
    guest: Guest
    files: MachineFiles
    host: Host
    drivers: Drivers
    store: Store
    feed: Feed
    inventory: Inventory

    async def take(self, step: Step, attempt: Attempt) -> None:
        match step:
            case Action.PREPARE, Device() as device:
                await self._prepare(device)
            case Action.SWEEP, Device() as device:
                await self._sweep(device)
            case Action.PLUG, Device() as device:
                await self._plug(device)
            case Action.GROW, Device() as device:
                await self._grow(device)
            case Action.UNPLUG, Device() as device:
                await self.guest.ask_to_unplug(device.alias, lost=device.alias in self.seen.lost)
                if attempt.count > 2:
                    raise Waiting("the guest has not let go of it yet, and is asked again")
            case Action.DROP, Device() as device:
                await self.guest.drop_from_definition(device.alias)
            case Action.RELEASE, Device() as device:
                await self._release(device)
            case Action.KEEP_FIRMWARE, _:
                await self._keep_firmware()
            case Action.DEFINE, _:
                await self._define()
            case Action.START, _:
                await self._start()
            case Action.RESUME, _ if self.seen.state == "asleep":
                await self.guest.wake_up()
                self.feed.event(self.record, "Woken", "the guest went to sleep, and was woken")
            case Action.RESUME, _:
                await self.guest.resume()
            case Action.SHUT_DOWN, _:
                # The button comes first: a guest's agent may be connected and yet not answer.
                by_agent = self.seen.agent_connected and attempt.count == 2
                await self.guest.shut_down(by_agent=by_agent)
            case Action.CUT_POWER, _:
                await self.guest.cut_power()
                message = "the guest did not shut down in time, so its power was cut"
                self.feed.event(self.record, "PowerCut", message, warning=True)
            case Action.UNDEFINE, _:
                await self.guest.undefine()
            case Action.PURGE, _:
                await in_thread(self._remove_files)
                await self.store.commit(self.record.id, lambda: None)

    async def _sweep(self, device: Device) -> bool:
        """Gives False, and sweeps nothing, if QEMU has the device after all."""
        driver = self.drivers.of(device)
        if await driver.has_remains(self.record, device):
            if device.alias in (await self.guest.observe(doubted=[device.alias])).live:
                await self._doubt(device, True)
                return False
            await driver.sweep(self.record, device)
        self.progress.swept.add(device)
        return True

    async def _release(self, device: Device) -> None:
        if await self._sweep(device):
            await self._clear_remains(device)
            await self._doubt(device, False)
            await self.drivers.of(device).release(self.record, device)
            await self.store.update(self.record.id, lambda now: now.swapping(device, None))

    async def _plug(self, device: Device) -> None:
        driver = self.drivers.of(device)
        await driver.before_hot_plug(self.record, device)
        xml = device_xml(self.record, device, self.progress.plugs[device])
        if xml.tag == "interface" and self.seen.is_denied_vhost:
            xml.append(tag("driver", name="qemu"))  # until the next power-on
        await self._clear_remains(device)
        # Should libvirtd die now, the guest may get the device without libvirt knowing.
        await self._doubt(device, True)
        self.progress.swept.discard(device)
        try:
            await self.guest.plug(text_of(xml))
        except Declined:
            await self._doubt(device, False)
            await self._prepare_again([device])
            raise
        await self._doubt(device, False)

    async def _doubt(self, device: Device, doubted: bool) -> None:
        def noted(record: Record) -> Record:
            others = [alias for alias in record.stranded if alias != device.alias]
            return replace(record, stranded=(*others, *[device.alias] * doubted))

        await self.store.update(self.record.id, noted)

    async def _clear_remains(self, device: Device) -> None:
        if self.seen.active and device.alias in self.record.stranded:
            await self.guest.clear_remains(device.alias)

    async def _grow(self, device: Device) -> None:
        driver = self.drivers.of(device)
        if not self.seen.active:
            await driver.grow(self.record, device, running=False)
        elif (now := await self.guest.disk_size(device.target)) < self.progress.plugs[device].size:
            size, header = await driver.grow(self.record, device, running=True)
            if now < size < now + header:
                raise Waiting(
                    "it grew by less than its LUKS header, which shows at the next power-on"
                )
            if size > now:
                await self.guest.resize(device.target, size, header)
        self.progress.grown.add(device)

    async def _keep_firmware(self) -> None:
        machine_type = self.record.hardware.machine_type
        firmware = self.seen.firmware or await in_thread(
            lambda: find_firmware(self.host.architecture, machine_type, self.files.nvram)
        )

        def kept(record: Record) -> Record:
            return replace(record, hardware=replace(record.hardware, firmware=firmware))

        await self.store.update(self.record.id, kept)

    async def _define(self) -> None:
        assert self.definition
        if not self.record.holds_room:
            await self.inventory.give_room_to(self.record.id)
        # First, as a record that is rebuilt from the domain gets its secrets from them.
        await in_thread(self._write_first_boot_data)
        if self.seen.active and has_seed(self.record):
            await in_thread(lambda: update_seed(self.files.seed, self._seed()))
        # Preparing takes time, in which someone may have changed a disk.
        await self.guest.define(self.definition.xml, over=self.seen.disks)

    def _seed(self) -> bytes:
        nics = [nic for nic in self.record.nics if nic in self.progress.plugs]
        return seed_image(self.record, nics)

    async def _start(self) -> None:
        await self.store.update(self.record.id, lambda now: replace(now, stranded=()))
        if has_seed(self.record):
            await in_thread(lambda: write_file(self.files.seed, self._seed()))
        self.progress.swept.clear()
        try:
            await self.guest.start()
        except Exception:
            await self._prepare_again(list(self.progress.plugs))
            if self.record.hardware.firmware and not self.progress.foreign_disks:
                # libvirt ties a definition to a firmware descriptor, which an upgrade may remove.
                await self._define()
            raise
        self.feed.event(self.record, "Started", "the VM started")

    async def _prepare(self, device: Device) -> None:
        driver = self.drivers.of(device)
        if self.seen.has(device):
            driver.check_still_there(self.record, device)
        self.progress.plugs[device] = await driver.prepare(self.record, device)

    async def _prepare_again(self, devices: list[Device]) -> None:
        """What was prepared may have gone since: a secret with its daemon, or a network."""
        for device in devices:
            if not device.leaving:
                await self._prepare(device)

    def _write_first_boot_data(self) -> None:
        make_dir(self.files.folder)
        if self.record.ignition and not self.files.ignition.exists():
            write_file(self.files.ignition, self.record.ignition)
        firmware = self.record.hardware.firmware
        if firmware and self.record.efi_vars and not self.files.nvram.exists():
            write_efi_vars(firmware, self.files.nvram, self.record)

    def _remove_files(self) -> None:
        log = self.files.serial_log(selinux=self.host.selinux)
        for rotated in log.parent.glob(log.name + "*"):
            rotated.unlink()
        delete_adopted_disks(self.files.volumes)
        remove_dir(self.files.folder)
