"""The devices that a domain has besides its volumes and NICs."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from poollet.runtime.domain.markup import GUEST_AGENT, tag
from poollet.runtime.domain.seed import has_seed
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.survey import Host
from poollet.runtime.model.device import Device
from poollet.runtime.model.hardware import PORTS, Hardware, functions_of
from poollet.runtime.model.record import SEED_PORT, Record

_SATA_PORTS = 6  # of one controller
_SEED_SATA_PORT = _SATA_PORTS - 1  # after the CD-ROMs, on the first controller
_FIRST_SATA_SLOT = 0x14


def built_in_devices(record: Record, host: Host, files: MachineFiles) -> Iterator[Element]:
    """They sit on the root bus, which leaves the root ports to the record."""
    hardware = record.hardware
    platform = hardware.platform
    yield from _pci_controllers(hardware.root_ports)
    for slot, size in enumerate(hardware.added_memory if hardware.headroom else ()):
        yield memory_module(slot, size)
    if platform.screen:
        yield from _screen(host)
    else:
        yield tag("controller", type="usb", model="none")
    log = tag("log", file=files.serial_log(selinux=host.selinux), append="on")
    yield tag("serial", log, type="pty")
    entropy = tag("backend", "/dev/urandom", model="random")
    yield tag("rng", entropy, pci_address(slot=0x10), model="virtio")
    # A hugepage that it gave back could be gone when the guest needs it again, which ends QEMU.
    reports = "on" if hardware.is_tuned and not hardware.hugepages else None
    yield tag("memballoon", pci_address(slot=0x11), model="virtio", freePageReporting=reports)
    if hardware.has_guest_agent:
        yield tag("controller", pci_address(slot=0x12), type="virtio-serial", index=0)
        yield tag("channel", tag("target", type="virtio", name=GUEST_AGENT), type="unix")
    if platform.tpm:
        model = "tpm-crb" if host.is_x86 else "tpm-tis"
        yield tag("tpm", tag("backend", type="emulator", version="2.0"), model=model)
    yield from _sata_controllers(record, host)
    for port, gpu in enumerate(hardware.gpus, start=1):
        yield from _gpu(gpu, functions_of(gpu, hardware.gpu_functions), port)
    is_seeded = has_seed(record)
    if is_seeded:
        yield from _seed(record, files)
    has_seeds_controller = is_seeded and not platform.sata and record.seed_format > 1
    if "scsi" in platform.disk_buses.values() and not has_seeds_controller:
        yield _scsi_controller(pci_address(slot=0x13))


def pci_address(bus: int = 0, slot: int = 0, function: int = 0) -> Element:
    place = {"bus": hex(bus), "slot": hex(slot), "function": hex(function)}
    return tag("address", type="pci", domain="0x0", **place)


def port_address(port: int, hardware: Hardware) -> Element:
    if port <= hardware.root_ports:
        return pci_address(bus=port)
    return pci_address(bus=hardware.root_ports + 2, slot=port)


def memory_module(slot: int, size: int) -> Element:
    target = tag("target", tag("size", str(size), unit="bytes"), tag("node", "0"))
    return tag("memory", target, tag("address", type="dimm", slot=slot), model="dimm")


def sata_address(port: int) -> Element:
    """Ports are counted across all controllers."""
    controller, unit = divmod(port, _SATA_PORTS)
    return tag("address", type="drive", controller=controller, bus=0, target=0, unit=unit)


def scsi_address(volume: Device) -> Element:
    """Unit 0 is the seed's."""
    return tag("address", type="drive", controller=0, bus=0, target=0, unit=volume.port)


def sata_port_of(volume: Device) -> int:
    """The first controller is for CD-ROMs."""
    return _SATA_PORTS + volume.port - 1


def host_device(address_on_host: str) -> Element:
    domain, bus, slot, function = (f"0x{part}" for part in re.split("[:.]", address_on_host))
    address = tag("address", domain=domain, bus=bus, slot=slot, function=function)
    return tag("hostdev", tag("source", address), mode="subsystem", type="pci", managed="yes")


def _pci_controllers(root_ports: int) -> Iterator[Element]:
    yield tag("controller", type="pci", index=0, model="pcie-root")
    for port in range(1, root_ports + 1):
        yield tag("controller", type="pci", index=port, model="pcie-root-port")
    if root_ports < PORTS:
        yield tag("controller", type="pci", index=root_ports + 1, model="pcie-root-port")
        bridge = {"index": root_ports + 2, "model": "pcie-to-pci-bridge"}
        yield tag("controller", pci_address(bus=root_ports + 1), type="pci", **bridge)


def _screen(host: Host) -> Iterator[Element]:
    # QEMU listens nowhere: libvirt hands it one end of a socket pair for each viewer.
    yield tag("graphics", tag("listen", type="none"), type="vnc")
    card = tag("model", type="vga" if host.is_x86 else "virtio", primary="yes")
    yield tag("video", card, pci_address(slot=0x0F))
    yield tag("controller", pci_address(slot=0x0E), type="usb", model="qemu-xhci")
    yield tag("input", type="tablet", bus="usb")
    if not host.is_x86:
        yield tag("input", type="keyboard", bus="usb")


def _sata_controllers(record: Record, host: Host) -> Iterator[Element]:
    platform = record.hardware.platform
    volumes = (device for device in record.wanted if device.kind == "volume")
    ports = [sata_port_of(each) for each in volumes if platform.bus_of(each.name) == "sata"]
    if not (ports or platform.sata or platform.cdroms):
        return
    last = max(ports, default=0) // _SATA_PORTS
    first = 1 if host.is_x86 else 0  # a q35 machine comes with one
    for index in range(first, last + 1):
        yield tag(
            "controller", pci_address(slot=_FIRST_SATA_SLOT + index), type="sata", index=index
        )


def _scsi_controller(address: Element) -> Element:
    return tag("controller", address, type="scsi", index=0, model="virtio-scsi")


def _gpu(gpu: str, other_functions: Sequence[str], port: int) -> Iterator[Element]:
    """In the guest too, they are the functions of one device."""
    for function, on_host in enumerate([gpu, *other_functions]):
        address = pci_address(bus=port, function=function)
        if other_functions and function == 0:
            address.set("multifunction", "on")
        device = host_device(on_host)
        device.append(address)
        yield device


def _seed(record: Record, files: MachineFiles) -> Iterator[Element]:
    content = (
        tag("driver", name="qemu", type="raw"),
        tag("source", file=files.seed),
        tag("readonly"),
    )
    if record.hardware.platform.sata:
        place = tag("target", dev="sda", bus="sata"), sata_address(_SEED_SATA_PORT)
        yield tag("disk", *content, *place, type="file", device="cdrom")
    elif record.seed_format == 1:
        place = tag("target", dev="vdzz", bus="virtio"), port_address(SEED_PORT, record.hardware)
        yield tag("disk", *content, *place, type="file", device="disk")
    else:
        # SCSI, since kernels for clouds may lack SATA.
        yield _scsi_controller(port_address(SEED_PORT, record.hardware))
        yield tag(
            "disk", *content, tag("target", dev="sda", bus="scsi"), type="file", device="cdrom"
        )
