"""Reads a record of IronCore's libvirt-provider as one of ours."""

import datetime
import uuid
from xml.etree import ElementTree

import msgspec
from msgspec.structs import replace

from iri.identity import Message
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.host.boot import boot_id
from poollet.runtime.host.survey import Host
from poollet.runtime.model import validation
from poollet.runtime.model.hardware import PORTS, Hardware
from poollet.runtime.model.ownership import Confirmed, Unconfirmed
from poollet.runtime.model.record import Record

_THEIRS = "libvirt-provider.ironcore.dev/"


class _Metadata(msgspec.Struct, rename="camel"):
    id: uuid.UUID
    labels: dict[str, str]
    annotations: dict[str, str]
    created_at: datetime.datetime
    deleted_at: datetime.datetime | None = None


class _LocalDisk(msgspec.Struct):
    size: int
    image: str | None = None


class _Connection(msgspec.Struct):
    driver: str
    handle: str
    attributes: dict[str, str] = {}
    secret_data: dict[str, bytes] = {}
    encryption_data: dict[str, bytes] = {}
    effective_storage_bytes: int = 0


class _Volume(msgspec.Struct, rename="camel"):
    name: str
    device: str
    local_disk: _LocalDisk | None = None
    ceph_disk: _Connection | None = None

    def message(self) -> iri.Volume:
        volume = iri.Volume(name=self.name, device=self.device)
        if disk := self.local_disk:
            image = {"image": disk.image} if disk.image else None
            volume.local_disk.CopyFrom(iri.LocalDisk(size_bytes=disk.size, image=image))
        if self.ceph_disk:
            volume.connection.CopyFrom(
                iri.VolumeConnection(**msgspec.structs.asdict(self.ceph_disk))
            )
        return volume


class _Nic(msgspec.Struct, rename="camel"):
    name: str
    network_id: str = ""
    ips: list[str] | None = None
    attributes: dict[str, str] | None = None


class _Spec(msgspec.Struct, rename="camel"):
    power: int
    cpu: int
    memory_bytes: int
    ignition: bytes | None = None
    volumes: list[_Volume] | None = None
    network_interfaces: list[_Nic] | None = None
    gpu: list[dict[str, int]] | None = None
    guest_agent: str = ""
    guest_config: dict[str, str] | None = None


class _Machine(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec


def read_record(stored: bytes, live_xml: str | None, host: Host) -> Record:
    theirs = msgspec.json.decode(stored, type=_Machine)
    metadata = theirs.metadata
    spec = theirs.spec
    live = ElementTree.fromstring(live_xml or "<domain/>")
    machine = live.find("os/type")
    gpus = (
        "{Domain:04x}:{Bus:02x}:{Slot:02x}.{Function:x}".format(**gpu) for gpu in spec.gpu or ()
    )
    nics = (
        iri.NetworkInterface(**msgspec.structs.asdict(nic)) for nic in spec.network_interfaces or ()
    )
    messages: list[Message] = [*nics, *(volume.message() for volume in spec.volumes or ())]
    for message in messages:
        validation.check_device(message)

    def reported(key: str) -> dict[str, str]:
        return (
            msgspec.json.decode(metadata.annotations[_THEIRS + key], type=dict[str, str] | None)
            or {}
        )

    record = Record(
        id=str(metadata.id),
        labels=reported("labels"),
        annotations=reported("annotations"),
        created_at=int(metadata.created_at.timestamp() * 1e9),
        deleted_at=int(metadata.deleted_at.timestamp() * 1e9) if metadata.deleted_at else 0,
        class_name=metadata.labels[_THEIRS + "class"],
        hardware=Hardware(
            spec.cpu,
            spec.memory_bytes,
            host.machine_type if machine is None else machine.get("machine", ""),
            tuple(gpus),
            hugepages=live.find("memoryBacking/hugepages") is not None,
            guest_agent=spec.guest_agent == "Qemu",
        ),
        power_on=spec.power == iri.POWER_ON,
        hostname=(spec.guest_config or {}).get("hostName", ""),
        ignition=spec.ignition or b"",
        ownership=Confirmed(boot_id()) if live_xml else Unconfirmed(),
    ).with_devices(messages)
    return _as_the_guest_has_it(record, live)


def _as_the_guest_has_it(record: Record, live: ElementTree.Element) -> Record:
    """Each device keeps its MAC and its root port. Ports that hold anything else stay unused."""
    ports = {}
    macs = {}
    for element in live.findall("devices/*"):
        alias = element.find("alias")
        address = element.find("address[@type='pci']")
        name = "" if alias is None else alias.get("name", "")
        if address is not None and 0 < (bus := int(address.get("bus", "0"), 16)) <= PORTS:
            ports[name] = bus
        mac = element.find("mac")
        if mac is not None:
            macs[name] = mac.get("address", "")
    placed = [replace(d, port=ports.pop(d.alias)) for d in record.devices if d.alias in ports]
    unplaced = [d for d in record.devices if all(d.alias != other.alias for other in placed)]
    record = replace(
        record,
        devices=tuple(placed),
        macs={d.name: macs[d.alias] for d in record.devices if d.alias in macs},
        hardware=replace(record.hardware, foreign_ports=tuple(sorted(set(ports.values())))),
    )
    return record.with_devices(d.sent for d in unplaced)
