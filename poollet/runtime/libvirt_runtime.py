"""RuntimeService for libvirt. A call is validated, admitted and committed; the work follows."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from msgspec.structs import replace

from iri.identity import Message
from iri.images import shown
from iri.keys import INHERITS_DISKS, MACHINE_UID, SHUTS_OUT, TAKES_OVER
from iri.moves import Stage
from iri.service import Invalid, NotFound, Refused, RuntimeFailure, RuntimeService, Unsupported
from iri.v1alpha1 import event_pb2, extension_pb2
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.options import Endpoint
from poollet.base.tasks import in_thread
from poollet.images.cache import ImageCache
from poollet.runtime.console.server import Consoles
from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.devices.volumes import legacies
from poollet.runtime.domain.seed import SEED_FORMAT
from poollet.runtime.guests.details import details_of
from poollet.runtime.guests.hooks import Hooks
from poollet.runtime.guests.reach import Connection
from poollet.runtime.guests.watch import GuestWatch
from poollet.runtime.host.abilities import check_abilities
from poollet.runtime.host.boot_log import read_log
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.migration.moves import Moves
from poollet.runtime.model import validation
from poollet.runtime.model.device import Device, Kind, kind_of, serialized
from poollet.runtime.model.hardware import EfiVar
from poollet.runtime.model.ownership import (
    Confirmed,
    Orphaned,
    Rewound,
    after_power_switch,
    in_force,
    is_orphaned,
)
from poollet.runtime.model.profile import Platform, media_in, platform_in, probe_in
from poollet.runtime.model.record import Record
from poollet.runtime.networks.in_use import addresses_by_namespace, networks_on_offer
from poollet.runtime.networks.tunnels import Tunnels
from poollet.runtime.operations.runner import Operations
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.gate import StartGate
from poollet.runtime.reconcile.status_board import StatusBoard
from poollet.runtime.snapshots.calls import SnapshotCalls, restore_in
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import IS_MOVING, Store
from poollet.runtime.trash.trash import Trash
from poollet.runtime.trash.undeleting import undeleted

RUNTIME_NAME = "poollet"
_VERSION = version("poollet")
_WITH_CONSOLE = (iri.MACHINE_RUNNING, iri.MACHINE_TERMINATING)


@dataclass
class LibvirtRuntime(RuntimeService):
    options: RuntimeOptions
    store: Store
    hypervisor: Hypervisor
    inventory: Inventory
    drivers: Drivers
    statuses: StatusBoard
    gate: StartGate
    operations: Operations
    feed: Feed
    consoles: Consoles
    tunnels: Tunnels
    guests: GuestWatch
    hooks: Hooks
    images: ImageCache
    moves: Moves
    snapshots: SnapshotCalls
    trash: Trash

    async def version(self) -> iri.VersionResponse:
        return iri.VersionResponse(runtime_name=RUNTIME_NAME, runtime_version=_VERSION)

    async def status(self) -> list[iri.MachineClassStatus]:
        if self.hypervisor.why_away:
            raise RuntimeFailure(self.hypervisor.why_away)
        return self.inventory.class_statuses()

    async def list_machines(
        self, machine_id: str = "", labels: Mapping[str, str] | None = None
    ) -> list[iri.Machine]:
        self.inventory.host()  # until libvirt was seen once, a lost database would look empty
        if machine_id:
            records = [self.store.records[machine_id]] if machine_id in self.store.records else []
        else:
            records = self.store.matching(labels or {})
        return [self._listed(record) for record in records]

    async def list_events(self, since: int, until: int) -> list[event_pb2.Event]:
        events = [each for each in self.feed.events() if each.spec.event_time >= since]
        if until:
            events = [each for each in events if each.spec.event_time <= until]
        return events

    async def create_machine(self, machine: iri.Machine) -> iri.Machine:
        return await self.create_machine_with_hardware(machine, extension_pb2.Hardware())

    async def create_machine_with_efi_vars(
        self, machine: iri.Machine, efi_vars: Sequence[extension_pb2.EfiVar]
    ) -> iri.Machine:
        hardware = extension_pb2.Hardware(efi_vars=efi_vars)
        return await self.create_machine_with_hardware(machine, hardware)

    async def create_machine_with_hardware(
        self, machine: iri.Machine, hardware: extension_pb2.Hardware
    ) -> iri.Machine:
        takes_over = TAKES_OVER in machine.metadata.annotations
        machine_id = machine.metadata.id if takes_over else str(uuid.uuid4())
        must_shut_out = takes_over or SHUTS_OUT in machine.metadata.annotations
        inherits = machine.metadata.annotations.get(INHERITS_DISKS, "")
        return await self._create(
            machine_id,
            machine,
            hardware,
            lambda new: replace(new, must_shut_out=must_shut_out, inherits=inherits),
        )

    async def undelete_machine(
        self, machine: iri.Machine, hardware: extension_pb2.Hardware, entry_id: str
    ) -> iri.Machine:
        try:
            async with self.trash.holding(entry_id) as (entry, old):
                await self.trash.require_own_disks(entry, old)
                return await self._create(
                    old.id, machine, hardware, lambda new: undeleted(new, old, entry.folder)
                )
        except NotFound as error:
            raise Refused(str(error)) from None

    async def create_restored_machine(
        self, machine: iri.Machine, hardware: extension_pb2.Hardware, restore: extension_pb2.Restore
    ) -> iri.Machine:
        origin = replace(restore_in(restore), is_origin=True)
        machine_id, macs = await self.snapshots.identity_for(machine.metadata.labels, restore)
        created = await self._create(
            machine_id,
            machine,
            hardware,
            lambda new: replace(new, restore=origin, has_layers=True, macs=macs),
        )
        self.snapshots.keep_target(machine_id, restore)
        return created

    async def _create(
        self,
        machine_id: str,
        machine: iri.Machine,
        hardware: extension_pb2.Hardware,
        completed: Callable[[Record], Record],
    ) -> iri.Machine:
        """`completed` adds to its record where its state comes from."""
        spec = machine.spec
        validation.check_id(machine_id)
        variables = tuple(EfiVar(each.name, each.uuid, each.value) for each in hardware.efi_vars)
        validation.check_machine(machine, variables)
        validation.check_profile(hardware.profile, has_efi_vars=bool(variables))
        await self._check_abilities(
            platform_in(hardware.profile), self.inventory.host().machine_type
        )
        devices: list[Message] = [*spec.network_interfaces, *spec.volumes]
        for device in devices:
            self._check(device)

        def admitted() -> Record:
            validation.check_first_of_its_machine(machine.metadata.labels, self.store.matching)
            validation.require(machine_id not in self.store.records, "its VM's ID is taken here")
            record = Record(
                id=machine_id,
                labels=dict(machine.metadata.labels),
                annotations=dict(machine.metadata.annotations),
                created_at=time.time_ns(),
                class_name=spec.class_name,
                hardware=self.inventory.admit(spec.class_name, hardware),
                power_on=spec.power == iri.POWER_ON,
                hostname=spec.guest_config.hostname,
                ignition=spec.ignition_data,
                efi_vars=variables,
                seed_format=SEED_FORMAT,
                media=media_in(hardware.profile),
                probe=probe_in(hardware.profile),
                ownership=Confirmed(self.gate.boot_id),
            ).with_devices(devices, self.options.network_plugin)
            validation.check_distinct(record.wanted)
            return completed(replace(record, devices=_in_order_sent(record.devices, spec)))

        await self.store.commit(machine_id, admitted)
        self.feed.capacity_changed()
        return self._listed(self.store.get(machine_id))

    async def delete_machine(self, machine_id: str) -> None:
        await self._delete(machine_id, to_trash=bool(self.options.trash_retention))

    async def purge_machine(self, machine_id: str) -> None:
        await self._delete(machine_id, to_trash=False)

    async def set_manifest(self, machine_id: str, manifest: bytes) -> None:
        await self.trash.set_manifest(self.store.get(machine_id), manifest)

    async def get_manifest(self, machine_or_entry_id: str) -> extension_pb2.Manifest:
        return await self.trash.manifest_of(machine_or_entry_id)

    async def list_trash(self) -> list[extension_pb2.TrashEntry]:
        self.inventory.host()  # until libvirt was seen once, the trash was not read
        return self.trash.listing()

    async def purge_from_trash(self, entry_id: str) -> None:
        await self.trash.purge(entry_id)

    async def describe_host(self) -> extension_pb2.HostDescription:
        shortages = self.inventory.shortages()
        addresses = addresses_by_namespace(self.store.records.values())
        return extension_pb2.HostDescription(
            addresses={
                name: extension_pb2.Addresses(addresses=each) for name, each in addresses.items()
            },
            trash_bytes=self.trash.bytes_by_namespace(),
            networks=await networks_on_offer(self.options),
            shortages=shortages,
        )

    async def discard_left_disks(self, name: str, key: str) -> None:
        await in_thread(legacies.discard, self.options.state_dir, name, key)

    async def delete_leaving_disks(self, machine_id: str, key: str) -> None:
        await self._delete(machine_id, to_trash=False, key=key)

    async def _delete(self, machine_id: str, *, to_trash: bool, key: str = "") -> None:
        def deleted(record: Record) -> Record:
            if record.deleted_at:
                return record
            if record.move and not is_orphaned(record.ownership):
                raise Refused(IS_MOVING)
            # The QEMU that a migration has left is paused, and would heed no button.
            move = replace(record.move, stage=Stage.GONE) if record.move else None
            restore = record.restore
            has_state = not (restore and restore.is_origin and not restore.has_begun)
            return replace(
                record,
                trashed_devices=record.devices if to_trash and has_state else None,
                deleted_at=time.time_ns(),
                generation=record.generation + 1,
                move=move,
                leaves_disks_to=key,
            )

        await self.store.update(machine_id, deleted)

    async def update_machine_annotations(
        self, machine_id: str, annotations: Mapping[str, str]
    ) -> None:
        validation.check_metadata(annotations)

        # The generation stays: IronCore's agent keeps it in an annotation, and would chase it.
        def annotated(record: Record) -> Record:
            if annotations.get(TAKES_OVER, "") not in ("", record.annotations.get(TAKES_OVER)):
                record = replace(record, must_shut_out=True)
            return replace(record, annotations=dict(annotations))

        await self.store.update(machine_id, annotated)

    async def update_machine_power(self, machine_id: str, power: iri.Power) -> None:
        validation.check_power(power)

        def switched(record: Record) -> Record:
            if record.power_on == (power == iri.POWER_ON):
                return record
            ownership = after_power_switch(record.ownership)
            return replace(record, power_on=not record.power_on, ownership=ownership)

        await self.store.change(machine_id, switched)

    async def attach_volume(self, machine_id: str, volume: iri.Volume) -> None:
        await self._attach(machine_id, volume)

    async def update_volume(self, machine_id: str, volume: iri.Volume) -> None:
        await self._update(machine_id, volume)

    async def detach_volume(self, machine_id: str, name: str) -> None:
        await self._detach(machine_id, "volume", name)

    async def attach_network_interface(
        self, machine_id: str, network_interface: iri.NetworkInterface
    ) -> None:
        await self._attach(machine_id, network_interface)

    async def update_network_interface(
        self, machine_id: str, network_interface: iri.NetworkInterface
    ) -> None:
        await self._update(machine_id, network_interface)

    async def detach_network_interface(self, machine_id: str, name: str) -> None:
        await self._detach(machine_id, "nic", name)

    async def exec(self, machine_id: str) -> str:
        if self.statuses.get(self.store.get(machine_id)).state not in _WITH_CONSOLE:
            raise Refused("the guest is not running: `poollet logs` has what it last wrote")
        return self.consoles.url_for(machine_id)

    def watch(self) -> AsyncIterator[extension_pb2.Change]:
        return self.feed.watch()

    async def offer_classes(self, classes: Sequence[iri.MachineClass]) -> None:
        self.inventory.offer(classes)

    async def room(self, promised: Mapping[str, str]) -> dict[str, int]:
        return self.inventory.room(promised)

    async def update_machine_labels(self, machine_id: str, labels: Mapping[str, str]) -> None:
        validation.check_metadata(labels)
        before = self.store.get(machine_id)

        def relabelled(record: Record) -> Record:
            is_adopted = labels.get(MACHINE_UID) != record.labels.get(MACHINE_UID)
            if record.move and is_adopted:
                record = record.with_move(record.move.adopted(), time.time_ns())
            return replace(record, labels=dict(labels))

        await self.store.update(machine_id, relabelled)
        self.feed.machine_changed(before)
        self.feed.machine_changed(self.store.get(machine_id))

    async def vouch(self, machine_id: str, *, orphan: bool) -> None:
        ownership = Orphaned() if orphan else Confirmed(self.gate.boot_id)
        was_orphan = is_orphaned(self.store.get(machine_id).ownership)
        await self.store.update(machine_id, lambda now: replace(now, ownership=ownership))
        if was_orphan:  # its snapshots may have lost their objects too
            for snapshot in self.store.get(machine_id).snapshots.values():
                self.feed.snapshot_changed(snapshot.name)

    async def mark_rewound(self, machine_id: str, machine_generation: int) -> None:
        def rewound(record: Record) -> Record:
            ownership = Rewound(machine_generation, in_force(record.ownership))
            return replace(record, ownership=ownership)

        await self.store.update(machine_id, rewound)

    async def get_ownership(self, machine_id: str) -> extension_pb2.Ownership:
        record = self.store.get(machine_id)
        told = extension_pb2.Ownership()
        if isinstance(record.ownership, Rewound):
            told.machine_generation = record.ownership.machine_generation
        if is_orphaned(record.ownership):
            told.state = told.ORPHANED
        elif record.move:
            told.state = told.MOVING
        elif isinstance(record.ownership, Rewound):
            told.state = told.REWOUND
        elif self.gate.awaits_confirmation(record):
            told.state = told.UNCONFIRMED
        return told

    async def list_operations(self, machine_id: str) -> list[extension_pb2.Operation]:
        record = self.store.get(machine_id)
        migrations = [
            extension_pb2.Operation(
                id=each.ref.id,
                kind="migration",
                subject=each.ref.name,
                bytes_done=each.bytes_done,
                bytes_total=each.bytes_total,
                problem=each.problem,
            )
            for each in (self.moves.reports(record.move.id) if record.move else ())
        ]
        return (
            migrations
            + self.snapshots.operations(record)
            + [
                extension_pb2.Operation(
                    id=each.id,
                    kind=each.kind,
                    subject=shown(each.subject),
                    bytes_done=each.bytes_done,
                    bytes_total=each.bytes_total,
                    problem=each.problem,
                )
                for each in self.operations.awaited_by(record.id)
            ]
        )

    def read_log(self, machine_id: str, *, follow: bool) -> AsyncIterator[bytes]:
        files = MachineFiles(self.options.state_dir, self.store.get(machine_id).id)
        path = files.serial_log(selinux=self.inventory.host().selinux)
        return read_log(path, lambda: follow and machine_id in self.store.records)

    async def tunnel_port(self) -> int:
        port = await self.tunnels.port()
        if not port:
            raise Unsupported("the runtime joins no networks across hosts")
        return port

    async def set_peers(self, own: str, others: Sequence[str]) -> None:
        await self.tunnels.set_peers(own, others)

    async def list_tunnels(self) -> list[str]:
        return await self.tunnels.networks()

    async def set_network_peers(
        self, own: str, others: Sequence[str], by_network: Mapping[str, Sequence[str]]
    ) -> None:
        await self.tunnels.set_peers(own, others, by_network)

    async def disk_sizes(self, machine_id: str) -> dict[str, int]:
        return await self.drivers.local.sizes(self.store.get(machine_id))

    async def resize(self, machine_id: str, class_name: str) -> None:
        await self.store.change(machine_id, lambda now: self.inventory.resized(now, class_name))
        self.inventory.room_was_freed()  # or taken: the pool counts again either way

    async def set_profile(self, machine_id: str, profile: extension_pb2.Profile) -> None:
        before = self.store.get(machine_id)
        platform = platform_in(profile)
        validation.check_profile(profile, has_efi_vars=bool(before.efi_vars))
        if platform != before.wanted_hardware.platform:
            await self._check_abilities(platform, before.hardware.machine_type)

        def with_profile(record: Record) -> Record:
            validation.check_platform_change(record, platform)
            record = record.wanting(replace(record.wanted_hardware, platform=platform))
            return replace(record, media=media_in(profile), probe=probe_in(profile))

        await self.store.change(machine_id, with_profile)
        media = self.store.get(machine_id).media
        for cdrom in before.all_cdroms:
            if media.get(cdrom.name) != before.media.get(cdrom.name):
                await self.drivers.cdroms.release(before, cdrom)

    async def restart(self, machine_id: str, requested_at: int) -> None:
        def restarting(record: Record) -> Record:
            if requested_at <= record.restart_requested_at:
                return record
            return replace(record, restart_requested_at=requested_at, must_stop=True)

        await self.store.change(machine_id, restarting)

    async def set_hook(self, machine_id: str, hook: extension_pb2.Hook) -> None:
        self.hooks.set(self.store.get(machine_id), hook)

    async def get_details(self, machine_id: str) -> extension_pb2.Details:
        record = self.store.get(machine_id)
        details = details_of(record, self.guests.state_of(machine_id))
        self.snapshots.add_details(record, details)
        self.hooks.add_details(record, details)
        return details

    async def open_stream(self, machine_id: str, port: int) -> str:
        record = self.store.get(machine_id)
        if self.statuses.get(record).state not in _WITH_CONSOLE:
            raise Refused("the guest is not running")
        validation.require(port < 65536, f"{port} is no port")
        if port:
            await self.guests.require_route(record)
            return self.consoles.url_for(machine_id, lambda: self.guests.connect(record, port))
        if not record.hardware.platform.screen:
            raise Refused("it has no screen: set `screen: true` in its profile, and restart it")
        return self.consoles.url_for(machine_id, lambda: self._connect_to_screen(machine_id))

    async def list_imported_images(self) -> list[str]:
        return await in_thread(self.images.imported_names)

    async def describe_migrations(self) -> extension_pb2.MigrationAbilities:
        return await self.moves.describe()

    async def offer_machine(
        self, move: extension_pb2.MoveRef, *, cold: bool, dry_run: bool
    ) -> None:
        validation.check_id(move.machine_id)
        await self.moves.offer(move, cold=cold, dry_run=dry_run)

    async def expect_machine(self, move: extension_pb2.MoveRef, certificate: str) -> None:
        validation.check_id(move.machine_id)
        await self.moves.expect(move, certificate)

    async def send_machine(self, move_id: str, host: str, port: int, certificate: str) -> None:
        self.moves.send(move_id, Endpoint(host, port), certificate)

    async def conclude_move(self, move_id: str, verdict: str) -> None:
        await self.moves.conclude(move_id, verdict)

    async def list_moves(self, move_id: str = "") -> list[extension_pb2.Move]:
        return self.moves.reports(move_id)

    async def take_snapshot(
        self, machine_id: str, snapshot_id: str, name: str, description: str = ""
    ) -> None:
        await self.snapshots.take(machine_id, snapshot_id, name, description)

    async def delete_snapshot(self, machine_id: str, snapshot_id: str, name: str) -> None:
        await self.snapshots.delete(machine_id, snapshot_id, name)

    async def list_snapshots(self, machine_id: str) -> list[extension_pb2.Snapshot]:
        return self.snapshots.reports(machine_id)

    async def restore_machine(self, machine_id: str, restore: extension_pb2.Restore) -> None:
        await self.snapshots.restore(machine_id, restore)

    def export_disk(self, request: extension_pb2.ExportDiskRequest) -> AsyncIterator[bytes]:
        return self.snapshots.export(request)

    async def open_target(self, target: extension_pb2.Target, may_initialize: bool) -> str:
        return await self.snapshots.open_target(target, may_initialize=may_initialize)

    async def back_up(self, request: extension_pb2.BackUpRequest) -> None:
        self.snapshots.uploads.start(request)

    async def list_backups(
        self, target: extension_pb2.Target, namespace: str
    ) -> extension_pb2.ListBackupsResponse:
        with self.snapshots.archive(target, namespace) as archive:
            return await archive.backups()

    async def describe_backup(
        self, target: extension_pb2.Target, namespace: str, backup_id: str
    ) -> bytes:
        with self.snapshots.archive(target, namespace) as archive:
            return bytes((await archive.manifest(backup_id)).description)

    async def delete_backup(
        self, target: extension_pb2.Target, namespace: str, backup_id: str
    ) -> None:
        with self.snapshots.archive(target, namespace) as archive:
            await archive.delete(backup_id)
        self.snapshots.uploads.prune_soon(archive)

    async def _connect_to_screen(self, machine_id: str) -> Connection:
        screen = await self.hypervisor.guest(machine_id).open_screen()
        return await asyncio.open_connection(sock=screen)

    async def _check_abilities(self, platform: Platform, machine_type: str) -> None:
        if platform != Platform():
            host = self.inventory.host()
            able = await self.hypervisor.domain_capabilities(host.domain_type, machine_type)
            check_abilities(platform, host.architecture, able)

    def _listed(self, record: Record) -> iri.Machine:
        status = self.statuses.get(record)
        return iri.Machine(metadata=record.metadata, spec=record.spec, status=status)

    def _check(self, message: Message, present: Device | None = None) -> None:
        try:
            validation.check_device(message)
            self.drivers.check(message, present)
        except Invalid as error:
            device = Device(kind_of(message), message.name[:63], b"", 0)
            raise Invalid(f"{device}: {error}") from None

    async def _attach(self, machine_id: str, message: Message) -> None:
        self._check(message)

        def attached(record: Record) -> Record:
            present = record.find(kind_of(message), message.name)
            if present and present.message == serialized(message):
                return record
            record = record.with_devices([message], self.options.network_plugin)
            validation.check_distinct(record.wanted)
            return record

        await self.store.change(machine_id, attached)

    async def _update(self, machine_id: str, message: Message) -> None:
        self._check(message, self.store.get(machine_id).find(kind_of(message), message.name))

        def updated(record: Record) -> Record:
            old = _existing(record, kind_of(message), message.name)
            validation.check_update(old, message)
            self.drivers.of(old).check_update(old.sent, message)
            return record.replacing(old, replace(old, message=serialized(message)))

        await self.store.change(machine_id, updated)

    async def _detach(self, machine_id: str, kind: Kind, name: str) -> None:
        def detached(record: Record) -> Record:
            leaving = any((d.kind, d.name) == (kind, name) for d in record.leaving)
            if leaving and not record.find(kind, name):
                return record
            device = _existing(record, kind, name)
            return record.replacing(device, replace(device, leaving=True))

        await self.store.change(machine_id, detached)


def _existing(record: Record, kind: Kind, name: str) -> Device:
    if device := record.find(kind, name):
        return device
    raise NotFound(f"the machine has no {kind} {validation.quoted(name)}")


def _in_order_sent(devices: Sequence[Device], spec: iri.MachineSpec) -> tuple[Device, ...]:
    """Clients compare what they get back with what they sent."""
    nics = [device for device in devices if device.kind == "nic"]
    volumes = {device.name: device for device in devices if device.kind == "volume"}
    return *nics, *(volumes[volume.name] for volume in spec.volumes)
