"""What was asked for: one VM, as the store keeps it. Field names are the stored format."""

import hashlib
from collections.abc import Iterable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from iri.identity import Message, as_host_name
from iri.keys import MACHINE_NAME, MACHINE_NAMESPACE, PLUGIN
from iri.migrations import Stage
from iri.service import NoCapacity, Refused
from iri.snapshots import SnapshotStage
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1 import meta_pb2
from poollet.runtime.model.device import Device, Kind, kind_of, serialized
from poollet.runtime.model.hardware import PORTS, EfiVar, Hardware, NextHardware, Size
from poollet.runtime.model.migration import Migration
from poollet.runtime.model.ownership import Ownership, Unconfirmed
from poollet.runtime.model.profile import Platform, Probe, differences
from poollet.runtime.model.snapshot import Restore, Snapshot

SEED_PORT = PORTS  # the last, so that a cloud-init seed comes after the machine's own disks
_MOST_ENDED_RESTORES = 32


_STORED_NAMES = {
    "unconfirmed_hot_plugs": "stranded",
    "holds_capacity": "holds_room",
    "migration": "move",
    "must_blocklist": "must_shut_out",
}


class Record(Struct, frozen=True, kw_only=True, rename=_STORED_NAMES):
    """All that was asked for one VM."""

    id: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    generation: int = 1
    created_at: int = 0
    deleted_at: int = 0
    class_name: str
    hardware: Hardware
    power_on: bool = True
    hostname: str = ""
    ignition: bytes = b""
    efi_vars: tuple[EfiVar, ...] = ()
    devices: tuple[Device, ...] = ()
    macs: dict[str, str] = {}  # by NIC, those that it had before it came to us
    smbios_uuid: str = ""  # the same, for what the guest otherwise sees its ID as
    # The aliases of devices whose hot-plug began, and was not seen to end.
    unconfirmed_hot_plugs: tuple[str, ...] = ()
    ownership: Ownership = Unconfirmed()
    seed_format: int = 1  # see `seed`; a guest keeps the one that it was made with
    holds_capacity: bool = True  # not while its first start waits for something that has failed
    next_hardware: NextHardware | None = None
    # Of "CPUs" and "memory", what the guest must be seen to use before a hot-plug counts as taken.
    not_taken: dict[str, int] = {}
    media: dict[str, str] = {}  # by CD-ROM drive, the image in it
    probe: Probe | None = None
    restart_requested_at: int = 0  # of the latest request, in Unix microseconds
    must_stop: bool = False  # for that restart; it ends once the guest is seen to be off
    migration: Migration | None = None
    arrived_by: str = ""  # the ID of the migration that brought it here
    # The users of its remote volumes on a fenced host, before it starts.
    must_blocklist: bool = False
    lacks_ceph_copy: bool = False  # of its firmware state and snapshots, which that host has left
    snapshots: dict[str, Snapshot] = {}  # by ID
    has_layers: bool = False  # a snapshot or a restore may have given a local disk more files
    restore: Restore | None = None
    ended_restores: tuple[tuple[str, str], ...] = ()  # each one's ID, and why it has failed
    # Set before we freeze or pause the guest, so that a crash does not leave it so.
    must_thaw: bool = False
    must_resume: bool = False
    # Keys of local disks that pass between VMs of one name: see `retained`.
    inherits: str = ""  # until it has them
    leaves_disks_to: str = ""
    # Of a deleted VM that goes to the trash: its devices as they were, since it lets them go.
    trashed_devices: tuple[Device, ...] | None = None
    undeletes: str = ""  # the folder in the trash that it is yet to take

    def __repr__(self) -> str:
        return f"Record({self.id})"  # the default would show keys and Ignition data

    @property
    def namespace(self) -> str:
        return self.labels.get(MACHINE_NAMESPACE, "")

    @property
    def open_restore(self) -> Restore | None:
        """A new VM keeps its failed restore, so that it never starts with empty disks."""
        has_ended = self.restore and self.restore.id in dict(self.ended_restores)
        return None if has_ended else self.restore

    @property
    def wanted(self) -> list[Device]:
        return [device for device in self.devices if not device.leaving]

    @property
    def needs_ceph_copy(self) -> bool:
        """Whether it could start elsewhere after a fence, and has more to bring than volumes."""
        volumes = [each for each in self.wanted if each.kind == "volume"]
        has_more = self.hardware.firmware or self.hardware.platform.tpm or self.has_layers
        return bool(has_more and volumes) and all(each.is_remote for each in volumes)

    @property
    def goes_to_trash(self) -> bool:
        return self.trashed_devices is not None

    @property
    def leaving(self) -> list[Device]:
        return [device for device in self.devices if device.leaving]

    @property
    def cdroms(self) -> list[Device]:
        """Its drives, each with the image that is to be in it."""
        return self._drives_of(self.hardware.platform)

    @property
    def next_cdroms(self) -> list[Device]:
        """Those that it would start with."""
        return self._drives_of(self.wanted_hardware.platform)

    @property
    def all_cdroms(self) -> list[Device]:
        return list(dict.fromkeys([*self.cdroms, *self.next_cdroms]))

    @property
    def wanted_hardware(self) -> NextHardware:
        now = self.hardware
        return self.next_hardware or NextHardware(now.cpus, now.memory, now.platform, now.tuning)

    @property
    def reservation(self) -> Hardware:
        """What it keeps from other VMs: enough for its present size, and for its next."""
        if not self.holds_capacity:
            return replace(self.hardware, cpus=0, memory=0)
        if not self.next_hardware:
            return self.hardware
        cpus = max(self.hardware.cpus, self.next_hardware.cpus)
        memory = max(self.hardware.memory, self.next_hardware.memory)
        return replace(self.hardware, cpus=cpus, memory=memory)

    @property
    def reservations(self) -> list[Hardware]:
        """`reservation`, and the place on the host that it is to have next, if that is another."""
        if not self.changes_place:
            return [self.reservation]
        wanted = self.wanted_hardware
        memory = wanted.memory
        if wanted.tuning.node == self.hardware.tuning.node:
            memory = max(0, memory - self.hardware.memory)
        return [self.hardware, Hardware(wanted.cpus, memory, "", tuning=wanted.tuning)]

    @property
    def changes_place(self) -> bool:
        if not self.next_hardware:
            return False
        now, wanted = self.hardware.tuning, self.next_hardware.tuning
        return (now.cores, now.node) != (wanted.cores, wanted.node)

    @property
    def pending_changes(self) -> list[str]:
        now = self.hardware
        wanted = self.wanted_hardware
        changes = []
        if wanted.cpus != now.cpus:
            changes.append("CPUs")
        if wanted.memory != now.memory:
            changes.append("memory")
        if wanted.tuning != now.tuning:
            changes.append("cores or limits")
        return changes + differences(now.platform, wanted.platform)

    def wanting(self, wanted: NextHardware) -> Self:
        """The record of a VM that is to have this from its next start on."""
        unchanged = replace(self, next_hardware=None)
        if wanted == unchanged.wanted_hardware:
            return unchanged
        return replace(self, next_hardware=wanted)

    def with_migration(self, migration: Migration | None, now: int) -> Self:
        """The record at that stage. `now` is in Unix nanoseconds."""
        if migration == self.migration:
            return self
        record = replace(self, migration=migration, generation=self.generation + 1)
        if migration and migration.is_worthless:
            record = replace(record, deleted_at=self.deleted_at or now)
        if migration and migration.stage in (Stage.ARRIVED, Stage.KEPT):
            record = replace(record, arrived_by=migration.id)
        if migration and migration.has_stale_memory:
            record = replace(record, must_blocklist=True)
        return record

    def with_snapshot(self, snapshot: Snapshot) -> Self:
        return replace(self, snapshots=self.snapshots | {snapshot.id: snapshot})

    def without_snapshot(self, snapshot_id: str) -> Self:
        others = {each.id: each for each in self.snapshots.values() if each.id != snapshot_id}
        return replace(self, snapshots=others)

    def ready_snapshot(self, snapshot_id: str) -> Snapshot:
        snapshot = self.snapshots.get(snapshot_id)
        if not snapshot or snapshot.stage is not SnapshotStage.READY:
            raise Refused("this host has no such snapshot that is ready")
        return snapshot

    def with_restore_ended(self, restore_id: str, problem: str = "") -> Self:
        """It need not be the open one. No restore with that ID runs afterwards."""
        if restore_id in dict(self.ended_restores):
            return self
        restore = self.restore
        if restore and restore.id == restore_id:
            restore = replace(restore, is_staged=False) if problem and restore.is_origin else None
        ended = (*self.ended_restores, (restore_id, problem[:500]))[-_MOST_ENDED_RESTORES:]
        return replace(self, restore=restore, ended_restores=ended, generation=self.generation + 1)

    def with_next_hardware_applied(self) -> Self:
        wanted = self.wanted_hardware
        hardware = replace(
            self.hardware,
            cpus=wanted.cpus,
            memory=wanted.memory,
            platform=wanted.platform,
            tuning=wanted.tuning,
            root_ports=PORTS if wanted.platform.e1000e else self.hardware.root_ports,
            added_cpus=0,
            added_memory=(),
        )
        return replace(self, hardware=hardware, next_hardware=None, not_taken={})

    @property
    def live_growth(self) -> Size | None:
        """As much of its next size as can be hot-plugged."""
        now = self.hardware
        if not (wanted := self.next_hardware) or self.changes_place:
            return None
        cpus, memory = wanted.cpus - now.cpus, wanted.memory - now.memory
        growth = Size(
            0 if now.why_not_hot_plug(cpus=cpus) else cpus,
            0 if now.why_not_hot_plug(memory=memory) else memory,
        )
        return growth if any(growth) else None

    def grown_to(self, cpus: int, added_memory: tuple[int, ...]) -> Self:
        """The record of a guest that is seen to have these."""
        start = self.hardware.size_at_start
        hardware = replace(
            self.hardware,
            cpus=cpus,
            memory=start.memory + sum(added_memory),
            added_cpus=cpus - start.cpus,
            added_memory=added_memory,
        )
        return replace(self, hardware=hardware).wanting(self.wanted_hardware)

    def with_fewest_root_ports(self) -> Self:
        """For a new VM: one for each device that it begins with."""
        count = max([1, len(self.hardware.gpus), *(device.port for device in self.devices)])
        return replace(self, hardware=replace(self.hardware, root_ports=count))

    @property
    def guest_name(self) -> str:
        """The host name that was asked for, else one made from the Machine's name."""
        return self.hostname or as_host_name(self.labels.get(MACHINE_NAME, "")) or self.id

    @property
    def metadata(self) -> meta_pb2.ObjectMetadata:
        return meta_pb2.ObjectMetadata(
            id=self.id,
            labels=self.labels,
            annotations=self.annotations,
            generation=self.generation,
            created_at=self.created_at,
            deleted_at=self.deleted_at,
        )

    @property
    def spec(self) -> iri.MachineSpec:
        return iri.MachineSpec(
            power=iri.POWER_ON if self.power_on else iri.POWER_OFF,
            class_name=self.class_name,
            ignition_data=self.ignition,
            guest_config=iri.GuestConfig(hostname=self.hostname) if self.hostname else None,
            volumes=[device.volume for device in self.wanted if device.kind == "volume"],
            network_interfaces=[device.nic for device in self.wanted if device.kind == "nic"],
        )

    def asks_the_same_as(self, other: "Record") -> bool:
        """Whether the two differ only in notes that call for no step."""
        with_its_notes = replace(
            self,
            annotations=other.annotations,
            unconfirmed_hot_plugs=other.unconfirmed_hot_plugs,
            not_taken=other.not_taken,
        )
        return with_its_notes == other

    def find(self, kind: Kind, name: str) -> Device | None:
        """The wanted device of that name."""
        for device in self.wanted:
            if device.kind == kind and device.name == name:
                return device
        return None

    def is_blocked(self, device: Device) -> bool:
        """Whether a device that is leaving still has this one's place."""
        return any(device.collides_with(other) for other in self.leaving)

    @property
    def nics(self) -> list[Device]:
        """The wanted ones, in the order in which the guest finds them."""
        nics = [device for device in self.wanted if device.kind == "nic"]
        return sorted(nics, key=lambda nic: nic.port)

    def mac(self, nic: Device) -> str:
        """Locally administered, with 40 bits from the machine's ID: unique across hosts."""
        derived = b"\x02" + hashlib.sha256(f"{self.id}/{nic.name}".encode()).digest()[:5]
        return self.macs.get(nic.name) or derived.hex(":")

    def with_devices(self, messages: Iterable[Message], default_plugin: str = "") -> Self:
        """The record with these devices added. NICs get their ports first, then the volumes."""
        new = [Device(kind_of(each), each.name, serialized(each), port=0) for each in messages]
        nics = [
            replace(device, plugin=device.nic.attributes.get(PLUGIN) or default_plugin)
            for device in new
            if device.kind == "nic"
        ]
        volumes = [device for device in new if device.kind == "volume"]
        record = self
        for device in nics + sorted(volumes, key=lambda volume: volume.rank):
            record = record._with_device(device)
        return record

    def replacing(self, old: Device, new: Device) -> Self:
        devices = (new if device == old else device for device in self.devices)
        return replace(self, devices=tuple(devices))

    def without(self, gone: Device) -> Self:
        return replace(self, devices=tuple(device for device in self.devices if device != gone))

    def _drives_of(self, platform: Platform) -> list[Device]:
        drives = []
        for port, name in enumerate(platform.cdroms):
            disc = iri.Volume(name=name, local_disk={"image": {"image": self.media.get(name, "")}})
            drives.append(Device("cdrom", name, serialized(disc), port))
        return drives

    def _with_device(self, new: Device) -> Self:
        for old in reversed(self.leaving):
            if old.kind == new.kind and old.message == new.message:
                # It is attached again before it was gone, so it need not leave at all.
                others = self.without(old).devices
                return replace(self, devices=(*others, replace(old, leaving=False)))
        placed = replace(new, port=self._free_port(new))
        return replace(self, devices=(*self.devices, placed))

    def _free_port(self, new: Device) -> int:
        taken = {device.port for device in self.devices} | set(self.hardware.foreign_ports)
        after_the_gpus = 1 + len(self.hardware.gpus)
        free = [port for port in range(after_the_gpus, SEED_PORT) if port not in taken]
        if not free:
            raise NoCapacity(
                f"all {SEED_PORT - 1} PCI slots of the machine are taken: detach a device"
            )
        if new.kind == "nic":
            return free[0]
        # Guests name disks in the order of their ports, so the first disk must stay the first.
        volumes = [device for device in self.wanted if device.kind == "volume"]
        earlier_ports = [volume.port for volume in volumes if volume.rank < new.rank]
        first_disk = min(earlier_ports, default=0)
        return next((port for port in free if port > first_disk), free[0])
