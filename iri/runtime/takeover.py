"""Adopts the machines of IronCore's libvirt-provider. Its records are read, and never changed."""

import datetime
import uuid
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import psutil
import structlog
from msgspec.structs import replace

from iri import keys
from iri.base.errors import Fatal, describe
from iri.base.files import make_dir, write_file
from iri.identity import Message
from iri.runtime import domain, validation
from iri.runtime.drivers import Drivers
from iri.runtime.host import Host, boot_id
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.layout import MachineFiles
from iri.runtime.options import RuntimeOptions
from iri.runtime.record import ROOT_PORTS, Hardware, Record
from iri.runtime.store import Store
from iri.runtime.volumes.local import adopt_disk
from iri.service import Refused
from iri.v1alpha1 import machine_pb2 as iri

log = structlog.get_logger()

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


def refuse_while_served(folder: Path) -> None:
    for process in psutil.process_iter(["cmdline"]):
        program, *arguments = process.info["cmdline"] or [""]
        if Path(program).name == "libvirt-provider":
            words = [word for argument in arguments for word in argument.split("=", 1)]
            named = dict(zip(words, words[1:], strict=False)).get("--libvirt-provider-dir")  # noqa: RUF007
            if (
                named is None
                or not Path(named).is_absolute()
                or Path(named).resolve() == folder.resolve()
            ):
                raise Fatal(f"libvirt-provider still runs, as process {process.pid}: stop it first")


async def take_over(
    options: RuntimeOptions, host: Host, store: Store, hypervisor: Hypervisor, drivers: Drivers
) -> None:
    folder = options.libvirt_provider_dir
    assert folder
    # An old record outlives its machine's deletion here, and must not bring it back.
    done = make_dir(options.private_dir / "taken-over")
    paths = [
        path for path in sorted(folder.glob("store/machines/*")) if not (done / path.name).exists()
    ]
    domains = (
        {each.id: each for each in await hypervisor.domains(set(), live=True)} if paths else {}
    )
    for path in paths:
        try:
            if path.name not in store.records:
                found = domains.get(path.name)
                record = read_record(path.read_bytes(), found.xml if found else None, host)
                validation.require(record.id == path.name, "its ID is not its name")
                for device in record.devices:
                    drivers.of(device).check(device.sent)
                _link_files(
                    record,
                    folder / "machines" / record.id,
                    found.xml if found else None,
                    options,
                    host,
                )
                await store.commit(record.id, lambda record=record: record)  # type: ignore[misc]
                log.info("taken over", machine=keys.machine_name(record.labels), vm=record.id)
            write_file(done / path.name, b"")
        except (OSError, ValueError, KeyError, Refused) as error:
            log.warning(f"{path} can't be taken over, and is left alone", cause=describe(error))


def read_record(stored: bytes, live_xml: str | None, host: Host) -> Record:
    theirs = msgspec.json.decode(stored, type=_Machine)
    metadata, spec = theirs.metadata, theirs.spec
    live = ElementTree.fromstring(live_xml or "<domain/>")
    machine = live.find("os/type")
    gpus = (
        "{Domain:04x}:{Bus:02x}:{Slot:02x}.{Function:x}".format(**gpu) for gpu in spec.gpu or ()
    )
    nics = (
        iri.NetworkInterface(**msgspec.structs.asdict(nic)) for nic in spec.network_interfaces or ()
    )
    volumes = sorted(spec.volumes or (), key=lambda volume: (len(volume.device), volume.device))
    messages: list[Message] = [*nics, *(volume.message() for volume in volumes)]
    for message in messages:
        validation.check_device(message)

    def told(key: str) -> dict[str, str]:
        return (
            msgspec.json.decode(metadata.annotations[_THEIRS + key], type=dict[str, str] | None)
            or {}
        )

    record = Record(
        id=str(metadata.id),
        labels=told("labels"),
        annotations=told("annotations"),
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
        vouched_in_boot=boot_id() if live_xml else "",
    ).with_devices(messages)
    return _as_the_guest_has_it(record, live)


def _as_the_guest_has_it(record: Record, live: ElementTree.Element) -> Record:
    """Each device keeps its MAC and its root port. Ports that hold anything else stay unused."""
    ports, macs = {}, {}
    for element in live.findall("devices/*"):
        alias, address = element.find("alias"), element.find("address[@type='pci']")
        name = "" if alias is None else alias.get("name", "")
        if address is not None and 0 < (bus := int(address.get("bus", "0"), 16)) <= ROOT_PORTS:
            ports[name] = bus
        if (mac := element.find("mac")) is not None:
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


def _link_files(
    record: Record, old: Path, live_xml: str | None, options: RuntimeOptions, host: Host
) -> None:
    """Disks stay where the running guest has them open."""
    files = MachineFiles(options.state_dir, record.id)
    disks = {
        device: next(old.glob(f"volumes/*local-disk/{device.name}/disk.raw"), None)
        for device in record.devices
        if device.kind == "volume" and not device.is_remote
    }
    live = domain.observed("running", live_xml, "<domain/>").live
    for device, disk in disks.items():
        if disk:
            adopt_disk(files, device, disk)
        elif device.alias in live:
            raise FileNotFoundError(f"the guest has {device}, but its file is not under {old}")
    make_dir(files.folder)
    nvram = ElementTree.fromstring(live_xml or "<domain/>").findtext("os/nvram")
    if nvram and Path(nvram).is_file():
        write_file(files.nvram, Path(nvram).read_bytes())
    serial_log = files.serial_log(selinux=host.selinux)
    if (old / "logs/console.log").exists() and not serial_log.is_symlink():
        serial_log.symlink_to(old / "logs/console.log")
