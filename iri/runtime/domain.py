"""Domain XML, both ways."""

import copy
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import msgspec

from iri.runtime.driver import Kernel, Plug
from iri.runtime.gpus import functions_of
from iri.runtime.host import Host
from iri.runtime.layout import MachineFiles
from iri.runtime.markup import tag, text_of
from iri.runtime.record import (
    ROOT_PORTS,
    SEED_PORT,
    Device,
    Firmware,
    Hardware,
    Record,
    without_secrets,
)
from iri.runtime.seed import has_seed

NAMESPACE = "https://poollet.dev/domain/1"
_OURS = f"{{{NAMESPACE}}}machine"
_FIRST_TO_TAKE_A_LOADER_TYPE = 9_002_000
_GUEST_AGENT = "org.qemu.guest_agent.0"
ElementTree.register_namespace("poollet", NAMESPACE)

# starved: paused by an I/O error. asleep: suspended to RAM by the guest itself.
State = Literal["absent", "off", "running", "paused", "starved", "asleep"]


class DefinedDisk(NamedTuple):
    alias: str
    target: str
    source: str


@dataclass(frozen=True)
class Observed:
    """A domain, as libvirt has it. Devices are known by their aliases."""

    state: State = "absent"
    live: frozenset[str] = frozenset()
    configured: frozenset[str] = frozenset()
    digest: str = ""  # of the definition that we gave it
    agent_connected: bool = False
    lost: frozenset[str] = frozenset()  # of the live ones, those that only QEMU knows of
    firmware: Firmware | None = None  # once libvirt has chosen one
    state_dir: str = ""  # of the poollet that defined it
    disks: tuple[DefinedDisk, ...] = ()  # those that it would start with
    is_denied_vhost: bool = False

    @property
    def active(self) -> bool:
        return self.state not in ("absent", "off")

    def has(self, device: Device) -> bool:
        return device.alias in (self.live if self.active else self.configured)


@dataclass(frozen=True)
class Definition:
    xml: str
    digest: str
    needs_firmware: bool = False  # it is not to be used before we have chosen one


def observed(
    state: State, live_xml: str | None, config_xml: str, in_qemu: Collection[str] = ()
) -> Observed:
    config = ElementTree.fromstring(config_xml)
    live = ElementTree.fromstring(live_xml or "<domain/>")
    ours = config.find(f"metadata/{_OURS}")
    agent = live.find(f"devices/channel/target[@name='{_GUEST_AGENT}'][@state='connected']")
    digest = "" if ours is None else ours.get("digest", "")
    shown = _aliases(live)
    lost = frozenset(in_qemu if live_xml else ()) - shown
    return Observed(
        state,
        live=shown | lost,
        configured=_aliases(config),
        digest=digest,
        agent_connected=agent is not None,
        lost=lost,
        firmware=_firmware_in(live if live_xml else config),
        state_dir="" if ours is None else ours.get("state-dir", ""),
        disks=tuple(map(defined_disk, config.findall("devices/disk"))),
        is_denied_vhost=_is_denied_vhost(live),
    )


def _is_denied_vhost(live: Element) -> bool:
    """AppArmor lets QEMU have /dev/vhost-net only if one of its NICs may use that already."""
    is_confined = live.find("seclabel[@model='apparmor']") is not None
    nics = live.findall("devices/interface/model[@type='virtio']/..")
    return is_confined and all(nic.find("driver[@name='qemu']") is not None for nic in nics)


def defined_disk(disk: Element) -> DefinedDisk:
    def attribute(child: str, *names: str) -> str:
        found = disk.find(child)
        return "" if found is None else "".join(found.get(name, "") for name in names)

    source = attribute("source", "file", "dev", "name")
    return DefinedDisk(attribute("alias", "name"), attribute("target", "dev"), source)


def network_plugin_of(xml: str, nic: Device) -> str:
    """The plug-in that made this NIC of a domain, if the domain has it."""
    element = ElementTree.fromstring(xml).find(f"devices/*/alias[@name='{nic.alias}']/..")
    if element is None:
        return ""
    if element.get("type") == "user":
        return "isolated"
    if element.get("type") in ("network", "bridge"):
        return "providernet" if element.find("filterref") is None else "bridge"
    return "apinet"


def carried_record(xml: str, state_dir: str) -> Record | None:
    """The record in a domain that the poollet with this state directory defined."""
    ours = ElementTree.fromstring(xml).find(f"metadata/{_OURS}")
    if ours is None or ours.get("state-dir") != state_dir:
        return None
    return msgspec.json.decode(ours.text or "", type=Record)


def usage(xml: str) -> Hardware:
    """What any domain takes from the host."""
    domain = ElementTree.fromstring(xml)
    devices = tuple(
        "{:04x}:{:02x}:{:02x}.{:x}".format(
            *(int(address.get(part, "0"), 16) for part in ("domain", "bus", "slot", "function"))
        )
        for address in domain.findall("devices/hostdev[@type='pci']/source/address")
    )
    memory = int(domain.findtext("memory", "0")) * 1024
    return Hardware(int(domain.findtext("vcpu", "1")), memory, "", devices)


def define(
    record: Record, plugs: Mapping[Device, Plug], host: Host, files: MachineFiles
) -> Definition:
    hardware = record.hardware
    devices = {device: device_xml(record, device, plug) for device, plug in plugs.items()}
    boot = min((d for d in plugs if plugs[d].bootable), key=lambda d: d.rank, default=None)
    kernel = plugs[boot].kernel if boot else None
    if boot:
        devices[boot].append(tag("boot", order=1))
    x86 = host.architecture == "x86_64"
    needs_bios = bool(kernel or (boot and plugs[boot].needs_bios))
    uefi = not needs_bios or bool(record.efi_vars) or not x86
    ignition = tag("entry", name="opt/com.coreos/config", file=files.ignition)
    ours = tag(
        _OURS,
        msgspec.json.encode(without_secrets(record), order="sorted").decode(),
        **{"state-dir": files.state_dir},
    )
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
    return Definition(text_of(domain), digest, uefi and ours_to_choose and not hardware.firmware)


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


def _aliases(domain: Element) -> frozenset[str]:
    return frozenset(alias.get("name", "") for alias in domain.findall("devices/*/alias"))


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


def _firmware_in(domain: Element) -> Firmware | None:
    loader = domain.find("os/loader[@type='pflash']")
    nvram = domain.find("os/nvram")
    if loader is None or not loader.text or nvram is None:
        return None
    return Firmware(loader.text, nvram.get("template", ""), loader.get("format", "raw"))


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
        yield tag("channel", tag("target", type="virtio", name=_GUEST_AGENT), type="unix")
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
