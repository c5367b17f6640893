"""What was asked for: one machine, as the store keeps it. Field names are the stored format."""

import base64
import hashlib
import re
from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from iri.identity import Message, remote_disk
from iri.keys import MACHINE_NAME
from iri.service import NoRoom
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1 import meta_pb2

Kind = Literal["volume", "nic"]

ROOT_PORTS = 30
SEED_PORT = ROOT_PORTS  # the last, so that a cloud-init seed comes after the machine's own disks


class Device(Struct, frozen=True):
    """A volume or a NIC. Only one that is `leaving` is ever taken from a guest."""

    kind: Kind
    name: str
    message: bytes  # as it was sent, since clients compare what they get back
    port: int  # its PCIe root port
    leaving: bool = False
    plugin: str = ""  # the network plug-in that made a NIC

    def __repr__(self) -> str:
        return f'{"volume" if self.kind == "volume" else "NIC"} "{self.name}"'

    @property
    def volume(self) -> iri.Volume:
        return iri.Volume.FromString(self.message)

    @property
    def nic(self) -> iri.NetworkInterface:
        return iri.NetworkInterface.FromString(self.message)

    @property
    def sent(self) -> Message:
        return self.volume if self.kind == "volume" else self.nic

    @property
    def short_name(self) -> str:
        """Its name as a file or libvirt can take it: without dots, and at most 63 characters."""
        if re.fullmatch(r"[-\w]{1,63}", self.name):
            return self.name
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:16]
        return f"{self.name[:46].replace('.', '_')}_{digest}"

    @property
    def alias(self) -> str:
        if self.kind == "nic":
            return f"ua-networkinterface-{self.short_name}"
        return "ua-volume-" + base64.urlsafe_b64encode(self.name.encode()).decode().rstrip("=")

    @property
    def target(self) -> str:
        """A volume's name on the domain's bus: `vda` for the device `oda`."""
        return "v" + self.volume.device[1:]

    @property
    def is_remote(self) -> bool:
        return self.kind == "volume" and self.volume.HasField("connection")

    @property
    def rank(self) -> tuple[int, str]:
        """A volume's place among the others: odz comes before odaa."""
        return len(self.target), self.target

    def collides_with(self, other: "Device") -> bool:
        if not self.kind == other.kind == "volume":
            return self.alias == other.alias
        same_disk = self.is_remote and remote_disk(self.volume) == remote_disk(other.volume)
        return self.alias == other.alias or self.target == other.target or same_disk


class Firmware(Struct, frozen=True):
    """UEFI firmware, as the paths of its two flash images on the host."""

    code: str
    variables: str  # the template of a machine's own variable store
    format: str = "raw"


class Hardware(Struct, frozen=True):
    """Settled once, and then the same for the machine's whole life."""

    cpus: int
    memory: int
    machine_type: str
    gpus: tuple[str, ...] = ()  # PCI addresses on the host; they take the first ports
    hugepages: bool = False
    guest_agent: bool = False
    foreign_ports: tuple[int, ...] = ()  # root ports that libvirt-provider filled otherwise
    gpu_functions: tuple[str, ...] = ()  # the other PCI functions of its GPUs, such as their sound
    firmware: Firmware | None = None  # recorded once it is known, so that no upgrade changes it


class EfiVar(Struct, frozen=True):
    name: str
    uuid: str
    value: str


class Record(Struct, frozen=True, kw_only=True):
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
    macs: dict[str, str] = {}  # by NIC, those that libvirt-provider's domain had
    stranded: tuple[str, ...] = ()  # aliases whose hot-plug began, and was not seen to end
    vouched_in_boot: str = ""  # the host's boot ID when a client last stood up for the machine
    orphan: bool = False
    seed_format: int = 1  # see `seed`; a guest keeps the one that it was made with
    holds_room: bool = True  # not while its first start waits for something that has failed

    def __repr__(self) -> str:
        return f"Record({self.id})"  # the default would show keys and Ignition data

    @property
    def wanted(self) -> list[Device]:
        return [device for device in self.devices if not device.leaving]

    @property
    def leaving(self) -> list[Device]:
        return [device for device in self.devices if device.leaving]

    @property
    def guest_name(self) -> str:
        """The host name that was asked for, else one made from the Machine's name."""
        name = self.labels.get(MACHINE_NAME, "")
        return self.hostname or re.sub(r"[^A-Za-z0-9]+", "-", name)[:63].strip("-") or self.id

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
        return replace(self, annotations=other.annotations, stranded=other.stranded) == other

    def find(self, kind: Kind, name: str) -> Device | None:
        return next((d for d in self.wanted if (d.kind, d.name) == (kind, name)), None)

    @property
    def nics(self) -> list[Device]:
        """The wanted ones, in the order in which the guest finds them."""
        return sorted((d for d in self.wanted if d.kind == "nic"), key=lambda nic: nic.port)

    def mac(self, nic: Device) -> str:
        """Locally administered, with 40 bits from the machine's ID: unique across hosts."""
        derived = b"\x02" + hashlib.sha256(f"{self.id}/{nic.name}".encode()).digest()[:5]
        return self.macs.get(nic.name) or derived.hex(":")

    def with_devices(self, messages: Iterable[Message], plugin: str = "") -> Self:
        """NICs get their ports first, then volumes in their order."""
        record = self
        new = (Device(kind_of(each), each.name, serialized(each), 0) for each in messages)
        for device in sorted(new, key=lambda d: d.rank if d.kind == "volume" else (0, "")):
            # Attached again before it was gone, it need not leave at all.
            leaving = {(d.kind, d.message): d for d in record.leaving}
            back = leaving.get((device.kind, device.message))
            if back:
                placed = replace(back, leaving=False)
            else:
                made_by = plugin if device.kind == "nic" else ""
                placed = replace(device, port=record._free_port(device), plugin=made_by)
            record = replace(record, devices=(*(d for d in record.devices if d != back), placed))
        return record

    def swapping(self, old: Device, new: Device | None) -> Self:
        devices = (new if device == old else device for device in self.devices)
        return replace(self, devices=tuple(device for device in devices if device))

    def _free_port(self, new: Device) -> int:
        taken = {*(device.port for device in self.devices), *self.hardware.foreign_ports}
        free = [p for p in range(1 + len(self.hardware.gpus), SEED_PORT) if p not in taken]
        if not free:
            raise NoRoom(f"all {SEED_PORT - 1} PCI slots of the machine are taken: detach a device")
        if new.kind == "nic":
            return free[0]
        # Guests name disks in the order of their ports, so the first disk must stay the first.
        before = (d.port for d in self.wanted if d.kind == "volume" and d.rank < new.rank)
        first_disk = min(before, default=0)
        return next((port for port in free if port > first_disk), free[0])


def kind_of(message: Message) -> Kind:
    return "volume" if isinstance(message, iri.Volume) else "nic"


def serialized(message: Message) -> bytes:
    return message.SerializeToString(deterministic=True)


def without_secrets(record: Record) -> Record:
    """What a domain carries, from which a lost database is rebuilt. It seldom changes."""

    def cleaned(device: Device) -> Device:
        if not device.is_remote:
            return device
        volume = device.volume
        for keys in (volume.connection.secret_data, volume.connection.encryption_data):
            keys.update(dict.fromkeys(keys, b""))
        return replace(device, message=serialized(volume))

    return replace(
        record,
        devices=tuple(cleaned(device) for device in record.devices),
        ignition=b"",
        efi_vars=tuple(replace(variable, value="") for variable in record.efi_vars),
        annotations={},
        generation=1,
        power_on=False,
        stranded=(),
        vouched_in_boot="",
        orphan=False,
        holds_room=True,
    )
