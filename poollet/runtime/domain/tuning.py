"""What a careful operator would set by hand, and a class's pins and limits."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from poollet.runtime.domain.markup import tag
from poollet.runtime.host.survey import Host
from poollet.runtime.model.device import Device
from poollet.runtime.model.hardware import Hardware

CANNOT_LIMIT = "the class limits the rate of NICs, which an isolated or apinet NIC can't do"
_MOST_QUEUES = 8
_ON_A_TAP = ("network", "bridge", "ethernet")


def cpu_elements(hardware: Hardware, host: Host) -> Iterator[Element]:
    """All threads that are not pinned, QEMU's own among them, stay on the shared CPUs."""
    tuning = hardware.tuning
    shared = ",".join(map(str, host.shared_cpus(tuning.node)))
    if most := hardware.headroom:
        yield tag("vcpu", str(most.cpus), current=hardware.cpus, cpuset=shared or None)
    else:
        yield tag("vcpu", str(hardware.cpus), cpuset=shared or None)
    if hardware.is_tuned:
        yield tag("iothreads", "1")
    if tuning.cores:
        pins = enumerate(tuning.cores[: hardware.cpus])
        yield tag("cputune", *(tag("vcpupin", vcpu=ours, cpuset=its) for ours, its in pins))
    if tuning.node is not None:
        yield tag("numatune", tag("memory", mode="strict", nodeset=tuning.node))


def tune_disk(disk: Element, device: Device, hardware: Hardware) -> None:
    if hardware.is_tuned and hardware.platform.bus_of(device.name) == "virtio":
        driver_of(disk).set("iothread", "1")
    if hardware.tuning.disk_iops and device.is_local_disk:
        disk.append(tag("iotune", tag("total_iops_sec", str(hardware.tuning.disk_iops))))


def tune_nic(nic: Element, hardware: Hardware) -> None:
    platform = hardware.platform
    if hardware.is_tuned and platform.firmware != "BIOS":  # UEFI has its own driver for PXE
        nic.append(tag("rom", enabled="no"))
    has_own_tap = nic.get("type") in ("network", "bridge")
    if hardware.is_tuned and hardware.cpus > 1 and has_own_tap and not platform.e1000e:
        driver_of(nic).set("queues", str(min(hardware.cpus, _MOST_QUEUES)))
    if hardware.tuning.nic_rate and can_be_limited(nic):
        kibibytes = max(1, hardware.tuning.nic_rate // 8 // 1024)
        limits = (tag(way, average=kibibytes) for way in ("inbound", "outbound"))
        nic.append(tag("bandwidth", *limits))


def can_be_limited(nic: Element) -> bool:
    return nic.get("type") in _ON_A_TAP


def driver_of(device: Element) -> Element:
    if device.find("driver") is None:
        device.append(tag("driver"))
    return device.findall("driver")[0]
