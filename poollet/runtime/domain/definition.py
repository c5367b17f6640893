"""From a record to its domain's XML."""

import copy
import hashlib
import re
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from iri.keys import machine_name
from poollet.runtime.domain.built_in import (
    built_in_devices,
    port_address,
    sata_address,
    sata_port_of,
    scsi_address,
)
from poollet.runtime.domain.markup import OUR_METADATA, qemu_arguments, tag, text_of
from poollet.runtime.domain.seed import fw_cfg_name
from poollet.runtime.domain.tuning import cpu_elements, tune_disk, tune_nic
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.survey import Host
from poollet.runtime.model import stored
from poollet.runtime.model.device import Device
from poollet.runtime.model.hardware import MEMORY_SLOTS, Hardware
from poollet.runtime.model.prepared_device import Kernel, PreparedDevice
from poollet.runtime.model.profile import Platform
from poollet.runtime.model.record import Record

_FIRST_TO_TAKE_A_LOADER_TYPE = 9_002_000
_LONGEST_SCSI_SERIAL = 36
_X86_64_V2 = ("cx16", "lahf_lm", "pni", "popcnt", "sse4.1", "sse4.2", "ssse3")


@dataclass(frozen=True)
class Definition:
    """What libvirt is given for a domain's next start."""

    xml: str
    digest: str  # which the XML carries too, so that a look at a domain tells whether it is this
    needs_firmware: bool = False  # it is not to be used before we have chosen one
    validation_error: str = ""  # why it must not be used at all


class DefinitionCache:
    """Keeps a VM's last definition, since most steps change nothing that it is made from."""

    def __init__(self) -> None:
        self._made_from: object = None
        self._definition = Definition("", "")

    def get(
        self,
        record: Record,
        prepared_devices: Mapping[Device, PreparedDevice],
        host: Host,
        files: MachineFiles,
    ) -> Definition:
        devices = [*record.wanted, *record.cdroms]
        wanted = {
            device: prepared_devices[device] for device in devices if device in prepared_devices
        }
        inputs = (record, wanted, host)
        if inputs != self._made_from:
            self._definition = define(record, wanted, host, files)
            self._made_from = inputs
        return self._definition


def define(
    record: Record,
    prepared_devices: Mapping[Device, PreparedDevice],
    host: Host,
    files: MachineFiles,
) -> Definition:
    hardware = record.hardware
    most = hardware.headroom
    devices = {
        device: device_xml(record, device, prepared)
        for device, prepared in prepared_devices.items()
    }
    order = boot_order(record, prepared_devices)
    for place, device in enumerate(order, start=1):
        devices[device].append(tag("boot", order=place))
    boot = prepared_devices[order[0]] if order else None
    kernel = boot.kernel if boot else None
    uefi = _needs_uefi(record, boot, host)
    ignition = tag("entry", name=fw_cfg_name(record), file=files.ignition)
    title = "".join(filter(str.isprintable, machine_name(record.labels)))
    # libvirt's own SMBIOS settings take no other UUID than the domain's.
    smbios = qemu_arguments("-smbios", f"type=1,uuid={record.smbios_uuid}")
    ours = tag(OUR_METADATA, stored.encode(stored.without_secrets(record)).decode())
    ours.set("state-dir", str(files.state_dir))
    domain = tag(
        "domain",
        tag("name", record.id),
        tag("uuid", record.id),
        tag("title", title) if title else None,
        tag("metadata", ours),
        tag("maxMemory", str(most.memory), slots=MEMORY_SLOTS, unit="bytes") if most else None,
        tag("memory", str(hardware.memory), unit="bytes"),
        tag("memoryBacking", tag("hugepages")) if hardware.hugepages else None,
        *cpu_elements(hardware, host),
        tag("sysinfo", ignition, type="fwcfg") if record.ignition else None,
        tag(
            "os",
            tag("type", "hvm", arch=host.architecture, machine=hardware.machine_type),
            *(_firmware(hardware, host, files) if uefi else ()),
            *(_kernel(kernel) if kernel else ()),
            firmware="efi" if uefi and not hardware.firmware else None,
        ),
        tag("features", *_features(hardware.platform, host)),
        _cpu(hardware, host),
        tag(
            "clock",
            tag("timer", name="rtc", tickpolicy="catchup") if host.is_x86 else None,
            offset="utc",
        ),
        tag("on_poweroff", "destroy"),
        tag("on_reboot", "restart"),
        tag("on_crash", "destroy"),
        tag("devices", *built_in_devices(record, host, files), *devices.values()),
        smbios if record.smbios_uuid else None,
        type=host.domain_type,
    )
    digest = hashlib.sha256(text_of(domain).encode()).hexdigest()
    ours.set("digest", digest)
    ours_to_choose = host.sees_firmware or bool(record.efi_vars)
    needs_firmware = uefi and ours_to_choose and not hardware.firmware
    error = ""
    if kernel and hardware.platform.secure_boot:
        error = "Secure Boot needs a disk with a boot loader, and its image boots by a kernel"
    return Definition(text_of(domain), digest, needs_firmware, error)


def device_xml(record: Record, device: Device, prepared: PreparedDevice) -> Element:
    platform = record.hardware.platform
    element = copy.deepcopy(prepared.xml)
    address = port_address(device.port, record.hardware)
    if device.kind == "cdrom":
        name = "sd" + string.ascii_lowercase[1 + device.port]  # sda is the seed's
        element.append(tag("target", dev=name, bus="sata"))
        address = sata_address(device.port)
    elif device.kind == "volume":
        # libvirt refuses other characters in a serial.
        serial = re.sub(r"[^-\w.+]", "_", f"{device.volume.device}-{prepared.handle}")
        bus = platform.bus_of(device.name)
        if bus == "sata":
            address = sata_address(sata_port_of(device))
        elif bus == "scsi":
            address, serial = scsi_address(device), serial[:_LONGEST_SCSI_SERIAL]
        element.extend([tag("target", dev=device.target, bus=bus), tag("serial", serial)])
        tune_disk(element, device, record.hardware)
    elif element.tag == "interface":
        model = "e1000e" if platform.e1000e else "virtio"
        element.extend([tag("mac", address=record.mac(device)), tag("model", type=model)])
        tune_nic(element, record.hardware)
    element.extend([tag("alias", name=device.alias), address])
    return element


def boot_order(record: Record, prepared_devices: Mapping[Device, PreparedDevice]) -> list[Device]:
    """As the profile lists it. Otherwise the first disk that can boot, and then the CD-ROMs."""
    volumes = sorted(
        (each for each in prepared_devices if each.kind == "volume"), key=lambda each: each.rank
    )
    cdroms = [each for each in prepared_devices if each.kind == "cdrom"]
    if listed := record.hardware.platform.boot_order:
        by_name = {each.name: each for each in (*volumes, *cdroms)}
        return [by_name[name] for name in listed if name in by_name]
    bootable = [each for each in volumes if prepared_devices[each].bootable]
    if cdroms and not bootable:
        bootable = volumes  # an empty disk boots once the installer has filled it
    return [*bootable[:1], *cdroms]


def _needs_uefi(record: Record, boot: PreparedDevice | None, host: Host) -> bool:
    platform = record.hardware.platform
    if platform.firmware:
        return platform.firmware == "UEFI"
    if platform.secure_boot or record.efi_vars or not host.is_x86:
        return True
    return not (boot and (boot.kernel or boot.needs_bios))


def _firmware(hardware: Hardware, host: Host, files: MachineFiles) -> Iterator[Element]:
    secure_boot = hardware.platform.secure_boot
    if firmware := hardware.firmware:
        # libvirt 9.0 knows no formats, and takes raw.
        kind = None if firmware.format == "raw" else firmware.format
        secure = "yes" if secure_boot and host.is_x86 else None
        yield tag(
            "loader", firmware.code, readonly="yes", secure=secure, type="pflash", format=kind
        )
        yield tag("nvram", str(files.nvram), template=firmware.variables or None, format=kind)
        return
    if secure_boot:
        features = [tag("feature", enabled="yes", name=n) for n in ("secure-boot", "enrolled-keys")]
    else:
        features = [tag("feature", enabled="no", name="secure-boot")]
    yield tag("firmware", *features)
    if host.libvirt_version >= _FIRST_TO_TAKE_A_LOADER_TYPE:
        yield tag("loader", type="pflash")  # or it may choose a ROM that keeps no variables
    yield tag("nvram", str(files.nvram))


def _kernel(kernel: Kernel) -> Iterator[Element]:
    yield tag("kernel", str(kernel.image))
    if kernel.initramfs:
        yield tag("initrd", str(kernel.initramfs))
    if kernel.command_line:
        yield tag("cmdline", kernel.command_line)


def _features(platform: Platform, host: Host) -> Iterator[Element]:
    yield tag("acpi")
    if host.is_x86:
        yield tag("apic")
    if host.is_x86 and platform.secure_boot:
        yield tag("smm", state="on")  # it keeps the guest's kernel from rewriting the keys


def _cpu(hardware: Hardware, host: Host) -> Element | None:
    is_revised = hardware.revision > 1
    topology = _topology(hardware) if is_revised else []
    if model := hardware.platform.cpu_model or host.cpu_model:
        return tag("cpu", tag("model", model, fallback="forbid"), *topology, mode="custom")
    if host.domain_type == "kvm":
        return tag("cpu", *topology, mode="host-passthrough")
    if host.architecture == "aarch64":
        return tag("cpu", tag("model", "max"), *topology)
    if not (is_revised and host.is_x86):
        return None
    # Red Hat 9 needs these. A model of Intel's would slow the guest by its mitigations.
    features = (tag("feature", policy="require", name=name) for name in _X86_64_V2)
    return tag("cpu", tag("model", "qemu64"), *topology, *features, mode="custom", check="none")


def _topology(hardware: Hardware) -> list[Element]:
    """One socket, since Windows uses two at most. Memory is hot-plugged into a NUMA node."""
    if not (most := hardware.headroom):
        return [tag("topology", sockets=1, cores=hardware.cpus, threads=1)]
    memory = hardware.size_at_start.memory
    node = tag("cell", id=0, cpus=f"0-{most.cpus - 1}", memory=memory, unit="bytes")
    return [tag("topology", sockets=1, cores=most.cpus, threads=1), tag("numa", node)]
