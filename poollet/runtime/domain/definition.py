"""From a record to its domain's XML."""

import copy
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from poollet.runtime.domain.markup import GUEST_AGENT, OUR_METADATA, tag, text_of
from poollet.runtime.domain.seed import has_seed
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.survey import Host
from poollet.runtime.model import stored
from poollet.runtime.model.device import Device
from poollet.runtime.model.hardware import Firmware, functions_of
from poollet.runtime.model.plug import Kernel, Plug
from poollet.runtime.model.record import ROOT_PORTS, SEED_PORT, Record

_FIRST_TO_TAKE_A_LOADER_TYPE = 9_002_000


@dataclass(frozen=True)
class Definition:
    """What libvirt is given for a domain's next start."""

    xml: str
    digest: str  # which the XML carries too, so that a look at a domain tells whether it is this
    needs_firmware: bool = False  # it is not to be used before we have chosen one


class DefinitionCache:
    """Keeps a VM's last definition, since most steps change nothing that it is made from."""

    def __init__(self) -> None:
        self._made_from: object = None
        self._definition = Definition("", "")

    def get(
        self, record: Record, plugs: Mapping[Device, Plug], host: Host, files: MachineFiles
    ) -> Definition:
        wanted = {device: plugs[device] for device in record.wanted if device in plugs}
        inputs = (record, wanted, host)
        if inputs != self._made_from:
            self._definition = define(record, wanted, host, files)
            self._made_from = inputs
        return self._definition


def define(
    record: Record, plugs: Mapping[Device, Plug], host: Host, files: MachineFiles
) -> Definition:
    hardware = record.hardware
    devices = {device: device_xml(record, device, plug) for device, plug in plugs.items()}
    bootable = [device for device, plug in plugs.items() if plug.bootable]
    boot = min(bootable, key=lambda device: device.rank, default=None)
    kernel = plugs[boot].kernel if boot else None
    if boot:
        devices[boot].append(tag("boot", order=1))
    x86 = host.architecture == "x86_64"
    needs_bios = bool(kernel or (boot and plugs[boot].needs_bios))
    uefi = not needs_bios or bool(record.efi_vars) or not x86
    ignition = tag("entry", name="opt/com.coreos/config", file=files.ignition)
    ours = tag(OUR_METADATA, stored.encode(stored.without_secrets(record)).decode())
    ours.set("state-dir", str(files.state_dir))
    domain = tag(
        "domain",
        tag("name", record.id),
        tag("uuid", record.id),
        tag("metadata", ours),
        tag("memory", str(hardware.memory), unit="bytes"),
        tag("memoryBacking", tag("hugepages")) if hardware.hugepages else None,
        tag("vcpu", str(hardware.cpus)),
        tag("sysinfo", ignition, type="fwcfg") if record.ignition else None,
        tag(
            "os",
            tag("type", "hvm", arch=host.architecture, machine=hardware.machine_type),
            *(_firmware(hardware.firmware, host, files) if uefi else ()),
            *(_kernel(kernel) if kernel else ()),
            firmware="efi" if uefi and not hardware.firmware else None,
        ),
        tag("features", tag("acpi"), tag("apic") if x86 else None),
        _cpu(host),
        tag("clock", tag("timer", name="rtc", tickpolicy="catchup") if x86 else None, offset="utc"),
        tag("on_poweroff", "destroy"),
        tag("on_reboot", "restart"),
        tag("on_crash", "destroy"),
        tag("devices", *_built_in_devices(record, host, files), *devices.values()),
        type=host.domain_type,
    )
    digest = hashlib.sha256(text_of(domain).encode()).hexdigest()
    ours.set("digest", digest)
    ours_to_choose = host.sees_firmware or bool(record.efi_vars)
    needs_firmware = uefi and ours_to_choose and not hardware.firmware
    return Definition(text_of(domain), digest, needs_firmware)


def device_xml(record: Record, device: Device, plug: Plug) -> Element:
    element = copy.deepcopy(plug.xml)
    if device.kind == "volume":
        # libvirt refuses other characters in a serial.
        serial = re.sub(r"[^-\w.+]", "_", f"{device.volume.device}-{plug.handle}")
        element.extend([tag("target", dev=device.target, bus="virtio"), tag("serial", serial)])
    elif element.tag == "interface":
        element.extend([tag("mac", address=record.mac(device)), tag("model", type="virtio")])
    element.extend([tag("alias", name=device.alias), _address(bus=device.port)])
    return element


def host_device(pci_address: str) -> Element:
    domain, bus, slot, function = (f"0x{part}" for part in re.split("[:.]", pci_address))
    address = tag("address", domain=domain, bus=bus, slot=slot, function=function)
    return tag("hostdev", tag("source", address), mode="subsystem", type="pci", managed="yes")


def _address(bus: int = 0, slot: int = 0, function: int = 0) -> Element:
    place = {"bus": hex(bus), "slot": hex(slot), "function": hex(function)}
    return tag("address", type="pci", domain="0x0", **place)


def _firmware(firmware: Firmware | None, host: Host, files: MachineFiles) -> Iterator[Element]:
    if firmware:
        # libvirt 9.0 knows no formats, and takes raw.
        kind = None if firmware.format == "raw" else firmware.format
        yield tag("loader", firmware.code, readonly="yes", type="pflash", format=kind)
        yield tag("nvram", str(files.nvram), template=firmware.variables or None, format=kind)
        return
    yield tag("firmware", tag("feature", enabled="no", name="secure-boot"))
    if host.libvirt_version >= _FIRST_TO_TAKE_A_LOADER_TYPE:
        yield tag("loader", type="pflash")  # or it may choose a ROM that keeps no variables
    yield tag("nvram", str(files.nvram))


def _gpu(gpu: str, other_functions: Sequence[str], port: int) -> Iterator[Element]:
    """In the guest too, they are the functions of one device."""
    for function, on_host in enumerate([gpu, *other_functions]):
        address = _address(bus=port, function=function)
        if other_functions and function == 0:
            address.set("multifunction", "on")
        device = host_device(on_host)
        device.append(address)
        yield device


def _kernel(kernel: Kernel) -> Iterator[Element]:
    yield tag("kernel", str(kernel.image))
    if kernel.initramfs:
        yield tag("initrd", str(kernel.initramfs))
    if kernel.command_line:
        yield tag("cmdline", kernel.command_line)


def _cpu(host: Host) -> Element | None:
    if host.domain_type == "kvm":
        return tag("cpu", mode="host-passthrough")
    return tag("cpu", tag("model", "max")) if host.architecture == "aarch64" else None


def _built_in_devices(record: Record, host: Host, files: MachineFiles) -> Iterator[Element]:
    """They sit on the root bus, which leaves the root ports to the record."""
    yield tag("controller", type="pci", index=0, model="pcie-root")
    for port in range(1, ROOT_PORTS + 1):
        yield tag("controller", type="pci", index=port, model="pcie-root-port")
    yield tag("controller", type="usb", model="none")
    log = tag("log", file=files.serial_log(selinux=host.selinux), append="on")
    yield tag("serial", log, type="pty")
    entropy = tag("backend", "/dev/urandom", model="random")
    yield tag("rng", entropy, _address(slot=0x10), model="virtio")
    yield tag("memballoon", _address(slot=0x11), model="virtio")
    if record.hardware.guest_agent:
        yield tag("controller", _address(slot=0x12), type="virtio-serial", index=0)
        yield tag("channel", tag("target", type="virtio", name=GUEST_AGENT), type="unix")
    for port, gpu in enumerate(record.hardware.gpus, start=1):
        yield from _gpu(gpu, functions_of(gpu, record.hardware.gpu_functions), port)
    if has_seed(record):
        yield from _seed(record, files)


def _seed(record: Record, files: MachineFiles) -> Iterator[Element]:
    content = (
        tag("driver", name="qemu", type="raw"),
        tag("source", file=files.seed),
        tag("readonly"),
    )
    if record.seed_format == 1:
        place = tag("target", dev="vdzz", bus="virtio"), _address(bus=SEED_PORT)
        yield tag("disk", *content, *place, type="file", device="disk")
    else:
        # SCSI, since kernels for clouds may lack SATA.
        yield tag("controller", _address(bus=SEED_PORT), type="scsi", index=0, model="virtio-scsi")
        yield tag(
            "disk", *content, tag("target", dev="sda", bus="scsi"), type="file", device="cdrom"
        )
