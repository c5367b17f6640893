"""RuntimeService for libvirt. A call is validated, admitted and committed; the work follows."""

import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from msgspec.structs import replace

from iri.base.tasks import in_thread
from iri.identity import Message
from iri.runtime import validation
from iri.runtime.boot_log import read_log
from iri.runtime.console.server import Consoles
from iri.runtime.drivers import Drivers
from iri.runtime.feed import Feed
from iri.runtime.host import boot_id
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.inventory import Inventory
from iri.runtime.layout import MachineFiles
from iri.runtime.networks.tunnels import Tunnels
from iri.runtime.options import RuntimeOptions
from iri.runtime.reconciler import Reconciler
from iri.runtime.record import Device, EfiVar, Kind, Record, kind_of, serialized
from iri.runtime.seed import SEED_FORMAT
from iri.runtime.store import Store
from iri.service import Invalid, NotFound, Refused, RuntimeFailure, RuntimeService
from iri.v1alpha1 import event_pb2, extension_pb2
from iri.v1alpha1 import machine_pb2 as iri

RUNTIME_NAME = "poollet"
_WITH_CONSOLE = (iri.MACHINE_RUNNING, iri.MACHINE_TERMINATING)


@dataclass
class LibvirtRuntime(RuntimeService):
    options: RuntimeOptions
    store: Store
    hypervisor: Hypervisor
    inventory: Inventory
    drivers: Drivers
    reconciler: Reconciler
    feed: Feed
    consoles: Consoles
    tunnels: Tunnels

    async def version(self) -> iri.VersionResponse:
        return iri.VersionResponse(runtime_name=RUNTIME_NAME, runtime_version=version("poollet"))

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
        events = self.feed.events()
        return [e for e in events if since <= e.spec.event_time <= (until or e.spec.event_time)]

    async def create_machine(self, machine: iri.Machine) -> iri.Machine:
        return await self.create_machine_with_efi_vars(machine, ())

    async def create_machine_with_efi_vars(
        self, machine: iri.Machine, efi_vars: Sequence[extension_pb2.EfiVar]
    ) -> iri.Machine:
        spec, machine_id = machine.spec, str(uuid.uuid4())
        variables = tuple(EfiVar(each.name, each.uuid, each.value) for each in efi_vars)
        validation.check_machine(machine, variables)
        devices: list[Message] = [*spec.network_interfaces, *spec.volumes]
        for device in devices:
            self._check(device)

        def admitted() -> Record:
            validation.check_first_of_its_machine(machine.metadata.labels, self.store.matching)
            record = Record(
                id=machine_id,
                labels=dict(machine.metadata.labels),
                annotations=dict(machine.metadata.annotations),
                created_at=time.time_ns(),
                class_name=spec.class_name,
                hardware=self.inventory.admit(spec.class_name),
                power_on=spec.power == iri.POWER_ON,
                hostname=spec.guest_config.hostname,
                ignition=spec.ignition_data,
                efi_vars=variables,
                seed_format=SEED_FORMAT,
                vouched_in_boot=boot_id(),
            ).with_devices(devices, self.drivers.network_plugin)
            validation.check_distinct(record.wanted)
            return replace(record, devices=_in_order_sent(record.devices, spec))

        await self.store.commit(machine_id, admitted)
        self.feed.capacity_changed()
        return self._listed(self.store.get(machine_id))

    async def delete_machine(self, machine_id: str) -> None:
        def deleted(record: Record) -> Record:
            if record.deleted_at:
                return record
            return replace(record, deleted_at=time.time_ns(), generation=record.generation + 1)

        await self.store.update(machine_id, deleted)

    async def update_machine_annotations(
        self, machine_id: str, annotations: Mapping[str, str]
    ) -> None:
        validation.check_metadata(annotations)
        # The generation stays: IronCore's agent keeps it in an annotation, and would chase it.
        await self.store.update(machine_id, lambda now: replace(now, annotations=dict(annotations)))

    async def update_machine_power(self, machine_id: str, power: iri.Power) -> None:
        validation.check_power(power)

        def switched(record: Record) -> Record:
            if record.power_on == (power == iri.POWER_ON):
                return record
            # While it is off, its volumes may go to another machine, so it needs vouching again.
            return replace(record, power_on=not record.power_on, vouched_in_boot="")

        await self._change(machine_id, switched)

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
        if self.reconciler.status(self.store.get(machine_id)).state not in _WITH_CONSOLE:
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
        await self.store.update(machine_id, lambda now: replace(now, labels=dict(labels)))
        self.feed.machine_changed(before)
        self.feed.machine_changed(self.store.get(machine_id))

    async def vouch(self, machine_id: str, *, orphan: bool) -> None:
        boot = "" if orphan else boot_id()
        await self.store.update(
            machine_id, lambda now: replace(now, orphan=orphan, vouched_in_boot=boot)
        )

    def read_log(self, machine_id: str, *, follow: bool) -> AsyncIterator[bytes]:
        files = MachineFiles(self.options.state_dir, self.store.get(machine_id).id)
        path = files.serial_log(selinux=self.inventory.host().selinux)
        return read_log(path, lambda: follow and machine_id in self.store.records)

    async def tunnel_port(self) -> int:
        return self.tunnels.port or await super().tunnel_port()

    async def set_peers(self, own: str, others: Sequence[str]) -> None:
        self.tunnels.set_peers(own, list(others))

    async def disk_sizes(self, machine_id: str) -> dict[str, int]:
        record = self.store.get(machine_id)
        return await in_thread(lambda: self.drivers.local.sizes(record))

    def _listed(self, record: Record) -> iri.Machine:
        status = self.reconciler.status(record)
        return iri.Machine(metadata=record.metadata, spec=record.spec, status=status)

    def _check(self, message: Message, present: Device | None = None) -> None:
        try:
            validation.check_device(message)
            if present and present.kind == "nic":
                self.drivers.of(present).check(message)
            else:
                self.drivers.serving(message).check(message)
        except Invalid as error:
            device = Device(kind_of(message), message.name[:63], b"", 0)
            raise Invalid(f"{device}: {error}") from None

    async def _attach(self, machine_id: str, message: Message) -> None:
        self._check(message)

        def attached(record: Record) -> Record:
            present = record.find(kind_of(message), message.name)
            if present and present.message == serialized(message):
                return record
            record = record.with_devices([message], self.drivers.network_plugin)
            validation.check_distinct(record.wanted)
            return record

        await self._change(machine_id, attached)

    async def _update(self, machine_id: str, message: Message) -> None:
        self._check(message, self.store.get(machine_id).find(kind_of(message), message.name))

        def updated(record: Record) -> Record:
            old = _existing(record, kind_of(message), message.name)
            validation.check_update(old, message)
            self.drivers.of(old).check_update(old.sent, message)
            return record.swapping(old, replace(old, message=serialized(message)))

        await self._change(machine_id, updated)

    async def _detach(self, machine_id: str, kind: Kind, name: str) -> None:
        def detached(record: Record) -> Record:
            leaving = any((d.kind, d.name) == (kind, name) for d in record.leaving)
            if leaving and not record.find(kind, name):
                return record
            device = _existing(record, kind, name)
            return record.swapping(device, replace(device, leaving=True))

        await self._change(machine_id, detached)

    async def _change(self, machine_id: str, change: Callable[[Record], Record]) -> None:
        def next_generation(record: Record) -> Record:
            if record.deleted_at:
                raise Refused("the machine is being deleted")
            changed = change(record)
            if changed == record:
                return record
            return replace(changed, generation=record.generation + 1)

        await self.store.update(machine_id, next_generation)


def _existing(record: Record, kind: Kind, name: str) -> Device:
    if device := record.find(kind, name):
        return device
    raise NotFound(f"the machine has no {kind} {validation.quoted(name)}")


def _in_order_sent(devices: Sequence[Device], spec: iri.MachineSpec) -> tuple[Device, ...]:
    names = [volume.name for volume in spec.volumes]
    return tuple(sorted(devices, key=lambda d: names.index(d.name) if d.kind == "volume" else -1))
