"""RuntimeService for libvirt. A call is validated, admitted and committed; the work follows."""

import asyncio
import shutil
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from msgspec.structs import replace

from iri.identity import Message
from iri.images import shown
from iri.keys import BLOCKLISTS, INHERITS_DISKS, MACHINE_UID, TAKES_OVER
from iri.service import (
    Invalid,
    NotFound,
    Refused,
    RuntimeFailure,
    RuntimeService,
    as_refusal,
)
from iri.v1alpha1 import event_pb2
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.options import Endpoint
from poollet.base.tasks import in_thread
from poollet.images.cache import ImageCache
from poollet.runtime.backups.calls import BackupCalls
from poollet.runtime.console.server import Consoles
from poollet.runtime.devices.drivers import Drivers
from poollet.runtime.devices.kept_bytes import KeptBytes
from poollet.runtime.devices.volumes import retained
from poollet.runtime.domain.seed import SEED_FORMAT
from poollet.runtime.files.calls import ReadingCalls
from poollet.runtime.guests.details import details_of
from poollet.runtime.guests.hooks import Hooks
from poollet.runtime.guests.reach import Connection
from poollet.runtime.guests.usage import Statistics, statistics_of, usage_of
from poollet.runtime.guests.watch import GuestWatch
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.serial_log import read_log
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.jobs import Jobs
from poollet.runtime.migrations.calls import MigrationCalls
from poollet.runtime.model import validation
from poollet.runtime.model.device import Device
from poollet.runtime.model.hardware import EfiVar
from poollet.runtime.model.ownership import (
    Confirmed,
)
from poollet.runtime.model.profile import media_in, platform_in, probe_in
from poollet.runtime.model.record import Record
from poollet.runtime.networks.host_networks import addresses_by_namespace, networks_on_offer
from poollet.runtime.networks.peers import KnownPeers
from poollet.runtime.networks.tunnels import Tunnels
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.reconcile.gate import StartGate
from poollet.runtime.reconcile.status_board import StatusBoard
from poollet.runtime.restores.calls import RestoreCalls
from poollet.runtime.snapshots.calls import SnapshotCalls
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import Store
from poollet.runtime.tenants.tenants import Tenants
from poollet.runtime.trash.trash import Trash
from poollet.runtime.trash.undeleting import undeleted
from poollet.runtime.updates import VmUpdates

RUNTIME_NAME = "poollet"
_VERSION = version("poollet")
_WITH_CONSOLE = (iri.MACHINE_RUNNING, iri.MACHINE_TERMINATING)


@dataclass
class LibvirtRuntime(RuntimeService):
    """Answers each call, or hands it to the feature that it belongs to."""

    options: RuntimeOptions
    store: Store
    hypervisor: Hypervisor
    inventory: Inventory
    drivers: Drivers
    statuses: StatusBoard
    gate: StartGate
    jobs: Jobs
    feed: Feed
    consoles: Consoles
    tunnels: Tunnels
    peers: KnownPeers
    tenants: Tenants
    kept: KeptBytes
    guests: GuestWatch
    hooks: Hooks
    images: ImageCache
    migrations: MigrationCalls
    snapshots: SnapshotCalls
    backups: BackupCalls
    reading: ReadingCalls
    restores: RestoreCalls
    trash: Trash
    updates: VmUpdates
    cpu_models: Sequence[str] = ()  # as libvirt has last told them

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
        return await self.create_vm(machine, extension.Extras())

    async def create_vm(self, machine: iri.Machine, extras: extension.Extras) -> iri.Machine:
        if extras.undeletes:
            return await self._undelete(machine, extras)
        annotations = machine.metadata.annotations
        takes_over = TAKES_OVER in annotations
        if extras.HasField("restore"):
            machine_id, completed = await self.restores.for_new_vm(
                machine.metadata.labels, extras.restore, takes_over=takes_over
            )
            created = await self._create(machine_id, machine, extras, completed)
            self.restores.keep_target(machine_id, extras.restore)
            return created
        must_blocklist = takes_over or BLOCKLISTS in annotations
        inherits = annotations.get(INHERITS_DISKS, "")
        return await self._create(
            machine.metadata.id if takes_over else str(uuid.uuid4()),
            machine,
            extras,
            lambda new: replace(
                new, must_blocklist=must_blocklist, lacks_ceph_copy=takes_over, inherits=inherits
            ),
        )

    async def _undelete(self, machine: iri.Machine, extras: extension.Extras) -> iri.Machine:
        try:
            async with self.trash.holding(extras.undeletes) as (entry, old):
                await self.trash.require_own_disks(entry, old)
                return await self._create(
                    old.id, machine, extras, lambda new: undeleted(new, old, entry.folder)
                )
        except NotFound as error:
            raise Refused(str(error)) from None

    async def _create(
        self,
        machine_id: str,
        machine: iri.Machine,
        extras: extension.Extras,
        completed: Callable[[Record], Record],
    ) -> iri.Machine:
        """`completed` adds to its record where its state comes from."""
        spec = machine.spec
        validation.check_id(machine_id)
        variables = tuple(EfiVar(each.name, each.uuid, each.value) for each in extras.efi_vars)
        validation.check_machine(machine, variables)
        profile = extras.profile
        validation.check_profile(profile, has_efi_vars=bool(variables))
        await self.updates.check_platform(platform_in(profile), self.inventory.host().machine_type)
        devices: list[Message] = [*spec.network_interfaces, *spec.volumes]
        for device in devices:
            self.updates.check_device(device)

        def admitted() -> Record:
            validation.check_first_of_its_machine(machine.metadata.labels, self.store.matching)
            validation.require(machine_id not in self.store.records, "its VM's ID is taken here")
            record = Record(
                id=machine_id,
                labels=dict(machine.metadata.labels),
                annotations=dict(machine.metadata.annotations),
                created_at=time.time_ns(),
                class_name=spec.class_name,
                hardware=self.inventory.admit(spec.class_name, profile),
                power_on=spec.power == iri.POWER_ON,
                hostname=spec.guest_config.hostname,
                ignition=spec.ignition_data,
                efi_vars=variables,
                seed_format=SEED_FORMAT,
                media=media_in(profile),
                probe=probe_in(profile),
                ownership=Confirmed(self.gate.boot_id),
            ).with_devices(devices, self.options.network_plugin)
            validation.check_distinct(record.wanted)
            # These two are PCI Express cards, and Arm hot-plugs only into root ports.
            has_express_nics = profile.e1000e or "apinet" in self.options.network_plugins
            if self.inventory.host().is_x86 and not has_express_nics:
                record = record.with_fewest_root_ports()
            return completed(replace(record, devices=_in_order_sent(record.devices, spec)))

        await self.store.commit(machine_id, admitted)
        self.feed.capacity_changed()
        return self._listed(self.store.get(machine_id))

    async def delete_machine(self, machine_id: str) -> None:
        await self.updates.delete(machine_id, to_trash=bool(self.options.trash_retention))

    async def update_machine_annotations(
        self, machine_id: str, annotations: Mapping[str, str]
    ) -> None:
        await self.updates.annotate(machine_id, annotations)

    async def update_machine_power(self, machine_id: str, power: iri.Power) -> None:
        await self.updates.switch_power(machine_id, power)

    async def attach_volume(self, machine_id: str, volume: iri.Volume) -> None:
        await self.updates.attach(machine_id, volume)

    async def update_volume(self, machine_id: str, volume: iri.Volume) -> None:
        await self.updates.update_device(machine_id, volume)

    async def detach_volume(self, machine_id: str, name: str) -> None:
        await self.updates.detach(machine_id, "volume", name)

    async def attach_network_interface(
        self, machine_id: str, network_interface: iri.NetworkInterface
    ) -> None:
        await self.updates.attach(machine_id, network_interface)

    async def detach_network_interface(self, machine_id: str, name: str) -> None:
        await self.updates.detach(machine_id, "nic", name)

    async def exec(self, machine_id: str) -> str:
        if self.statuses.get(self.store.get(machine_id)).state not in _WITH_CONSOLE:
            raise Refused("the guest is not running: `poollet logs` has what it last wrote")
        return self.consoles.url_for(machine_id)

    def watch(self) -> AsyncIterator[extension.Change]:
        return self.feed.watch()

    async def describe_host(self, promised: Mapping[str, str]) -> extension.Host:
        disk = await in_thread(shutil.disk_usage, self.options.state_dir)
        # What the file system keeps back for root is of no use to QEMU.
        space = extension.Amount(used=disk.used, total=disk.used + disk.free)
        host = extension.Host(
            amounts=self.inventory.amounts() | {"disk": space},
            architecture=self.inventory.host().architecture,
            networks=await networks_on_offer(self.options),
            imported_images=await in_thread(self.images.imported_names),
            allocatable=self.inventory.allocatable(promised),
            shortages=self.inventory.shortages(),
            max_migrations=self.options.max_migrations,
            cpu_models=self.cpu_models,
            trash_bytes=self.trash.bytes_by_namespace(),
            kept_bytes=self.kept.by_tenant,
        )
        records = self.store.records.values()
        for namespace, addresses in addresses_by_namespace(records).items():
            host.addresses[namespace].addresses.extend(addresses)
        host.vms.update({r.id: r.labels.get(MACHINE_UID, "") for r in records if not r.deleted_at})
        return host

    async def list_usage(self) -> list[extension.Usage]:
        return [usage_of(each) for each in await self.statistics()]

    async def statistics(self) -> list[Statistics]:
        records = self.store.records.values()
        running = [r for r in records if self.statuses.get(r).state == iri.MACHINE_RUNNING]
        return await statistics_of(self.hypervisor, running)

    async def offer_classes(self, classes: Sequence[iri.MachineClass]) -> None:
        self.inventory.offer(classes)

    async def describe_tunnels(self) -> extension.Tunnels:
        return extension.Tunnels(
            port=await self.tunnels.port(), networks=await self.tunnels.networks()
        )

    async def set_peers(self, peers: extension.Peers) -> None:
        await self.peers.set(peers)

    async def set_tenants(self, tenants: Mapping[str, extension.Tenant]) -> None:
        await self.tenants.set(tenants)

    async def get_details(
        self, machine_id: str, with_disk_sizes: bool = False
    ) -> extension.Details:
        record = self.store.get(machine_id)
        details = details_of(record, self.guests.state_of(machine_id))
        details.ownership.CopyFrom(self.gate.ownership_of(record))
        details.macs.update({nic.name: record.mac(nic) for nic in record.nics})
        self.restores.add_details(record, details)
        self.hooks.add_details(record, details)
        self.migrations.add_details(record, details)
        for job in self.jobs.awaited_by(machine_id):
            details.jobs.add(
                id=job.id,
                kind=job.kind,
                subject=shown(job.subject) if job.kind == "pull" else "its disks",
                bytes_done=job.bytes_done,
                bytes_total=job.bytes_total,
            )
        if with_disk_sizes:
            details.disk_sizes.update(await self.drivers.local.sizes(record))
        return details

    async def update_vm(self, machine_id: str, update: extension.Update) -> None:
        match update.WhichOneof("change"):
            case "labels":
                await self.updates.relabel(machine_id, update.labels.labels)
            case "nic":
                await self.updates.update_device(machine_id, update.nic)
            case "class_name":
                await self.updates.resize(machine_id, update.class_name)
            case "profile":
                await self.updates.set_profile(machine_id, update.profile)
            case "restart_at":
                await self.updates.restart(machine_id, update.restart_at)
            case "ownership":
                await self.updates.set_ownership(machine_id, update.ownership)
            case "hook":
                self.hooks.set(self.store.get(machine_id), update.hook)
            case "manifest":
                await self.trash.set_manifest(self.store.get(machine_id), update.manifest)
            case "take_snapshot":
                await self.snapshots.take(machine_id, update.take_snapshot)
            case "delete_snapshot":
                snapshot = update.delete_snapshot
                await self.snapshots.delete(machine_id, snapshot.id, snapshot.name)
            case "back_up":
                self.backups.uploads.start(machine_id, update.back_up)
            case "restore":
                await self.restores.open(machine_id, update.restore)
            case "commit_restore":
                await self.restores.commit(machine_id, update.commit_restore)
            case "cancel_restore":
                ended = update.cancel_restore
                await self.restores.cancel(machine_id, ended.id, ended.why)
            case _:
                raise Invalid("the runtime does not know that change")

    async def purge_vm(self, machine_id: str, key: str = "") -> None:
        await self.updates.delete(machine_id, to_trash=False, key=key)

    async def discard_retained_disks(self, name: str, key: str) -> None:
        await in_thread(retained.discard, self.options.state_dir, name, key)

    def read_log(self, machine_id: str, follow: bool) -> AsyncIterator[bytes]:
        files = MachineFiles(self.options.state_dir, self.store.get(machine_id).id)
        path = files.serial_log(selinux=self.inventory.host().selinux)
        return read_log(path, lambda: follow and machine_id in self.store.records)

    async def open_stream(self, machine_id: str, port: int) -> str:
        record = self._running(machine_id, needs_screen=not port)
        validation.require(port < 65536, f"{port} is no port")
        if not port:
            return self.consoles.url_for(machine_id, lambda: self._connect_to_screen(machine_id))
        await self.guests.require_route(record)
        return self.consoles.url_for(machine_id, lambda: self.guests.connect(record, port))

    async def screenshot(self, machine_id: str) -> bytes:
        self._running(machine_id, needs_screen=True)
        with as_refusal():
            return await self.hypervisor.guest(machine_id).screenshot()

    async def offer_vm(self, migration: extension.MigrationRef, cold: bool, dry_run: bool) -> None:
        validation.check_id(migration.machine_id)
        await self.migrations.offer(migration, cold=cold, dry_run=dry_run)

    async def expect_vm(
        self, migration: extension.MigrationRef, certificate: str, expected: extension.Expected
    ) -> None:
        validation.check_id(migration.machine_id)
        await self.migrations.expect(migration, certificate, expected)

    async def send_vm(self, migration_id: str, host: str, port: int, certificate: str) -> None:
        self.migrations.send(migration_id, Endpoint(host, port), certificate)

    async def conclude_migration(self, migration_id: str, outcome: str) -> None:
        await self.migrations.conclude(migration_id, outcome)

    async def list_migrations(self, migration_id: str = "") -> list[extension.Migration]:
        return self.migrations.reports(migration_id)

    async def list_snapshots(self, machine_id: str = "") -> list[extension.Snapshot]:
        return self.snapshots.reports(machine_id, self.backups.reports)

    def export_disk(
        self, stored: extension.Stored, volume: str, suffix: str
    ) -> AsyncIterator[bytes]:
        return self.reading.export(stored, volume, suffix)

    def read_files(
        self, stored: extension.Stored, question: str, path: str
    ) -> AsyncIterator[bytes]:
        return self.reading.files.read(stored, question, path)

    async def get_kernel(self, machine_id: str, volume: str) -> extension.Kernel:
        return await self.drivers.local.kernel_of(self.store.get(machine_id), volume)

    async def open_target(self, target: extension.Target, may_initialize: bool) -> str:
        return await self.backups.open_target(target, may_initialize=may_initialize)

    async def list_backups(self, target: extension.Target, namespace: str) -> extension.Backups:
        with self.backups.archive(target, namespace) as archive:
            return await archive.backups()

    async def describe_backup(
        self, target: extension.Target, namespace: str, backup_id: str
    ) -> bytes:
        with self.backups.archive(target, namespace) as archive:
            return bytes((await archive.manifest(backup_id)).description)

    async def delete_backup(self, target: extension.Target, namespace: str, backup_id: str) -> None:
        with self.backups.archive(target, namespace) as archive:
            await archive.delete(backup_id)
        self.backups.uploads.prune_soon(archive)

    async def get_manifest(self, machine_or_entry_id: str) -> extension.Manifest:
        return await self.trash.manifest_of(machine_or_entry_id)

    async def list_trash(self) -> list[extension.TrashEntry]:
        self.inventory.host()  # until libvirt was seen once, the trash was not read
        return self.trash.listing()

    async def purge_from_trash(self, entry_id: str) -> None:
        await self.trash.purge(entry_id)

    def _running(self, machine_id: str, *, needs_screen: bool) -> Record:
        record = self.store.get(machine_id)
        if self.statuses.get(record).state not in _WITH_CONSOLE:
            raise Refused("the guest is not running")
        if needs_screen and not record.hardware.platform.screen:
            raise Refused("it has no screen: set `screen: true` in its profile, and restart it")
        return record

    async def _connect_to_screen(self, machine_id: str) -> Connection:
        screen = await self.hypervisor.guest(machine_id).open_screen()
        return await asyncio.open_connection(sock=screen)

    def _listed(self, record: Record) -> iri.Machine:
        status = self.statuses.get(record)
        return iri.Machine(metadata=record.metadata, spec=record.spec, status=status)


def _in_order_sent(devices: Sequence[Device], spec: iri.MachineSpec) -> tuple[Device, ...]:
    """Clients compare what they get back with what they sent."""
    nics = [device for device in devices if device.kind == "nic"]
    volumes = {device.name: device for device in devices if device.kind == "volume"}
    return *nics, *(volumes[volume.name] for volume in spec.volumes)
