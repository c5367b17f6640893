"""The calls that change a VM's record. Each is validated and committed; the loop does the work."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from iri.identity import Message
from iri.keys import MACHINE_UID, TAKES_OVER
from iri.migrations import Stage
from iri.service import Invalid, NotFound, Refused
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.host.capabilities import check_capabilities
from poollet.runtime.hypervisor.libvirtd import Hypervisor
from poollet.runtime.model import validation
from poollet.runtime.model.device import Device, Kind, kind_of, serialized
from poollet.runtime.model.ownership import (
    Confirmed,
    Orphaned,
    Ownership,
    StaleSpec,
    after_power_switch,
    in_force,
    is_orphaned,
)
from poollet.runtime.model.profile import Platform, media_in, platform_in, probe_in
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.gate import StartGate
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import IS_MOVING, Store


@dataclass
class VmUpdates:
    """Changes the power, devices, hardware, metadata and ownership of a VM that exists."""

    options: RuntimeOptions
    store: Store
    hypervisor: Hypervisor
    inventory: Inventory
    drivers: Drivers
    feed: Feed
    gate: StartGate

    async def delete(self, machine_id: str, *, to_trash: bool, key: str = "") -> None:
        def deleted(record: Record) -> Record:
            if record.deleted_at:
                return record
            if record.migration and not is_orphaned(record.ownership):
                raise Refused(IS_MOVING)
            # The QEMU that a migration has left is paused, and would heed no button.
            migration = replace(record.migration, stage=Stage.GONE) if record.migration else None
            restore = record.restore
            has_state = not (restore and restore.is_origin and not restore.is_committed)
            return replace(
                record,
                trashed_devices=record.devices if to_trash and has_state else None,
                deleted_at=time.time_ns(),
                generation=record.generation + 1,
                migration=migration,
                leaves_disks_to=key,
            )

        await self.store.update(machine_id, deleted)

    async def annotate(self, machine_id: str, annotations: Mapping[str, str]) -> None:
        validation.check_metadata(annotations)

        # The generation stays: IronCore's agent keeps it in an annotation, and would chase it.
        def annotated(record: Record) -> Record:
            if annotations.get(TAKES_OVER, "") not in ("", record.annotations.get(TAKES_OVER)):
                record = replace(record, must_blocklist=True, lacks_ceph_copy=True)
                if record.restore:  # the guest has run elsewhere since
                    record = record.with_restore_ended(record.restore.id, "its host was fenced")
            return replace(record, annotations=dict(annotations))

        await self.store.update(machine_id, annotated)

    async def relabel(self, machine_id: str, labels: Mapping[str, str]) -> None:
        validation.check_metadata(labels)
        before = self.store.get(machine_id)

        def relabelled(record: Record) -> Record:
            is_adopted = labels.get(MACHINE_UID) != record.labels.get(MACHINE_UID)
            if record.migration and is_adopted:
                record = record.with_migration(record.migration.adopted(), time.time_ns())
            return replace(record, labels=dict(labels))

        await self.store.update(machine_id, relabelled)
        self.feed.machine_changed(before)
        self.feed.machine_changed(self.store.get(machine_id))

    async def set_ownership(self, machine_id: str, reported: extension.Ownership) -> None:
        def owned(record: Record) -> Record:
            ownership: Ownership = Confirmed(self.gate.boot_id)
            if reported.state == reported.STALE_SPEC:
                ownership = StaleSpec(reported.machine_generation, in_force(record.ownership))
            elif reported.state == reported.ORPHANED:
                ownership = Orphaned()
            return replace(record, ownership=ownership)

        was_orphan = is_orphaned(self.store.get(machine_id).ownership)
        await self.store.update(machine_id, owned)
        if was_orphan:  # its snapshots may have lost their objects too
            for snapshot in self.store.get(machine_id).snapshots.values():
                self.feed.snapshot_changed(snapshot.name)

    async def switch_power(self, machine_id: str, power: iri.Power) -> None:
        validation.check_power(power)

        def switched(record: Record) -> Record:
            if record.power_on == (power == iri.POWER_ON):
                return record
            ownership = after_power_switch(record.ownership)
            return replace(record, power_on=not record.power_on, ownership=ownership)

        await self.store.change(machine_id, switched)

    async def restart(self, machine_id: str, requested_at: int) -> None:
        def restarting(record: Record) -> Record:
            if requested_at <= record.restart_requested_at:
                return record
            return replace(record, restart_requested_at=requested_at, must_stop=True)

        await self.store.change(machine_id, restarting)

    async def resize(self, machine_id: str, class_name: str) -> None:
        await self.store.change(machine_id, lambda now: self.inventory.resized(now, class_name))
        self.inventory.capacity_was_freed()  # or taken: the pool counts again either way

    async def set_profile(self, machine_id: str, profile: extension.Profile) -> None:
        before = self.store.get(machine_id)
        platform = platform_in(profile)
        validation.check_profile(profile, has_efi_vars=bool(before.efi_vars))
        if platform != before.wanted_hardware.platform:
            await self.check_platform(platform, before.hardware.machine_type)

        def with_profile(record: Record) -> Record:
            validation.check_platform_change(record, platform)
            record = record.wanting(replace(record.wanted_hardware, platform=platform))
            return replace(record, media=media_in(profile), probe=probe_in(profile))

        await self.store.change(machine_id, with_profile)
        media = self.store.get(machine_id).media
        for cdrom in before.all_cdroms:
            if media.get(cdrom.name) != before.media.get(cdrom.name):
                await self.drivers.cdroms.release(before, cdrom)

    async def attach(self, machine_id: str, message: Message) -> None:
        self.check_device(message)

        def attached(record: Record) -> Record:
            present = record.find(kind_of(message), message.name)
            if present and present.message == serialized(message):
                return record
            record = record.with_devices([message], self.options.network_plugin)
            validation.check_distinct(record.wanted)
            return record

        await self.store.change(machine_id, attached)

    async def update_device(self, machine_id: str, message: Message) -> None:
        self.check_device(message, self.store.get(machine_id).find(kind_of(message), message.name))

        def updated(record: Record) -> Record:
            old = _existing(record, kind_of(message), message.name)
            validation.check_update(old, message)
            self.drivers.of(old).check_update(old.sent, message)
            return record.replacing(old, replace(old, message=serialized(message)))

        await self.store.change(machine_id, updated)

    async def detach(self, machine_id: str, kind: Kind, name: str) -> None:
        def detached(record: Record) -> Record:
            leaving = any((d.kind, d.name) == (kind, name) for d in record.leaving)
            if leaving and not record.find(kind, name):
                return record
            if kind == "volume" and record.open_restore:
                raise Refused("its restore must end first")
            device = _existing(record, kind, name)
            return record.replacing(device, replace(device, leaving=True))

        await self.store.change(machine_id, detached)

    async def check_platform(self, platform: Platform, machine_type: str) -> None:
        if platform != Platform():
            host = self.inventory.host()
            able = await self.hypervisor.domain_capabilities(host.domain_type, machine_type)
            check_capabilities(platform, host.architecture, able)

    def check_device(self, message: Message, present: Device | None = None) -> None:
        try:
            validation.check_device(message)
            self.drivers.check(message, present)
        except Invalid as error:
            device = Device(kind_of(message), message.name[:63], b"", 0)
            raise Invalid(f"{device}: {error}") from None


def _existing(record: Record, kind: Kind, name: str) -> Device:
    if device := record.find(kind, name):
        return device
    raise NotFound(f"the machine has no {kind} {validation.quoted(name)}")
