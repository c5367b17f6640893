"""An appliance's descriptor, as VMware and VirtualBox write it."""

import re
from collections.abc import Callable
from xml.etree.ElementTree import Element

from poollet.base.errors import Fatal
from poollet.importing.source import (
    SourceDisk,
    SourceFile,
    SourceNic,
    SourceVm,
    mac_in,
    number_in,
    uuid_in,
)

# CIM's resource types.
_CPU, _MEMORY, _NIC, _DISK = "3", "4", "10", ("17", "31")
_CONTROLLERS = {"5": "IDE", "6": "SCSI", "20": "sata"}
_DRIVES = ("14", "15", "16")
_SCREEN = "24"
_UNITS = {"kilobytes": 10, "kb": 10, "megabytes": 20, "mb": 20, "gigabytes": 30, "gb": 30}

Item = dict[str, str]


def read_envelope(envelope: Element, file_named: Callable[[str], SourceFile]) -> SourceVm:
    systems = envelope.findall(".//{*}VirtualSystem")
    if len(systems) != 1:
        raise Fatal(f"it describes {len(systems)} VMs, and must describe one")
    (system,) = systems
    items = _items_in(envelope, system)
    by_type = {item.get("ResourceType"): item for item in items}
    memory = by_type.get(_MEMORY, {})
    settings = {
        _attributes(c).get("key"): _attributes(c).get("value")
        for c in system.iterfind(".//{*}Config")
    }
    virtualbox = {each.tag.rpartition("}")[2]: each for each in system.iterfind("{*}Machine//*")}
    firmware = settings.get("firmware") or _attribute(virtualbox.get("Firmware"), "type")
    vm = SourceVm(
        name=system.findtext("{*}Name") or _attributes(system).get("id", ""),
        cpus=number_in(by_type.get(_CPU, {}).get("VirtualQuantity", "1"), "number of CPUs"),
        memory=_bytes(memory.get("VirtualQuantity"), memory.get("AllocationUnits", "MB"), "memory"),
        smbios_uuid=uuid_in(settings.get("uuid") or _attribute(system.find("{*}Machine"), "uuid")),
        is_uefi=firmware.lower().startswith("efi"),
        secure_boot="true"
        in (
            settings.get("bootOptions.efiSecureBootEnabled"),
            settings.get("uefi.secureBoot.enabled"),
        ),
    )
    adapters = system.iterfind("{*}Machine//{*}Network/{*}Adapter[@enabled='true']")
    macs = (each.get("MACAddress", "") for each in adapters)
    for item in items:
        kind = item.get("ResourceType", "")
        if kind in _DISK:
            _read_disk(envelope, item, items, vm, file_named)
        elif kind == _NIC:
            _read_nic(item, next(macs, ""), vm)
        elif "vtpm" in item.get("ResourceSubType", ""):
            vm.has_tpm = True
            vm.losses.append("its TPM's state, which no appliance holds")
        elif kind in _DRIVES and item.get("HostResource"):
            vm.losses.append(f"the disc in its {item.get('ElementName', 'drive')}")
        elif kind not in (_CPU, _MEMORY, _SCREEN, *_CONTROLLERS, *_DRIVES):
            vm.losses.append(f"its {item.get('ElementName') or item.get('Caption') or kind}")
    if vm.is_uefi:
        vm.losses.append("its UEFI variables, which only its own hypervisor reads")
    if system.find(".//{*}ProductSection/{*}Property") is not None:
        vm.losses.append("its OVF properties")
    if not vm.smbios_uuid:
        vm.losses.append("its SMBIOS UUID, which the appliance does not hold")
    return vm


def _attributes(element: Element) -> dict[str, str]:
    """Without their namespaces."""
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def _attribute(element: Element | None, name: str) -> str:
    return "" if element is None else element.get(name, "")


def _items_in(envelope: Element, system: Element) -> list[Item]:
    """Of several sizes that it offers, those of the default one."""
    offered = list(
        map(_attributes, envelope.iterfind(".//{*}DeploymentOptionSection/{*}Configuration"))
    )
    chosen = max(offered, key=lambda each: each.get("default") == "true", default={}).get("id")
    items = []
    for section in system.findall("{*}VirtualHardwareSection")[:1]:
        for element in section:
            only_for = _attributes(element).get("configuration", "").split()
            is_bound = _attributes(element).get("bound") in ("min", "max")
            if (
                element.tag.endswith("Item")
                and not is_bound
                and (not only_for or chosen in only_for)
            ):
                items.append(
                    {each.tag.rpartition("}")[2]: (each.text or "").strip() for each in element}
                )
    return items


def _bytes(amount: str | None, units: str, what: str) -> int:
    plain = units.lower().replace(" ", "")
    if power := re.fullmatch(r"bytes?(?:\*2\^(\d\d?))?", plain):
        return number_in(amount, what) << int(power[1] or 0)
    if plain not in _UNITS:
        raise Fatal(f"its {what} has the unit {units[:40]!r}, which is not known")
    return number_in(amount, what) << _UNITS[plain]


def _read_disk(
    envelope: Element,
    item: Item,
    items: list[Item],
    vm: SourceVm,
    file_named: Callable[[str], SourceFile],
) -> None:
    label = item.get("HostResource", "").rpartition("/")[2]
    disks = map(_attributes, envelope.iterfind(".//{*}Disk"))
    disk = next((each for each in disks if each.get("diskId") == label), {"fileRef": label})
    if disk.get("parentRef"):
        raise Fatal(f"disk {label} rests on another: export it as one whole file")
    files = {each.get("id"): each for each in map(_attributes, envelope.iterfind(".//{*}File"))}
    file, size = None, 0
    if "fileRef" not in disk:
        size = _bytes(disk.get("capacity"), disk.get("capacityAllocationUnits", "byte"), label)
    elif disk["fileRef"] in files:
        file = file_named(files[disk["fileRef"]].get("href", ""))
    else:
        raise Fatal(f"it names no file for disk {label[:80]!r}")
    parent = item.get("Parent", "none")
    controller = next(
        (i for i in items if parent in (i.get("InstanceID"), i.get("InstanceId"))), {}
    )
    bus = _CONTROLLERS.get(controller.get("ResourceType", ""), "sata")
    subtype = controller.get("ResourceSubType", "").lower()
    if "virtio" in subtype or "nvme" in subtype:
        bus = "scsi" if "virtio" in subtype else "NVMe"
    vm.add_disk(SourceDisk(label=label, file=file, bus=bus, size=size))


def _read_nic(item: Item, virtualboxs_mac: str, vm: SourceVm) -> None:
    model = item.get("ResourceSubType") or "e1000"
    model = "virtio" if "virtio" in model.lower() else model
    nic = SourceNic(
        mac=mac_in(item.get("Address") or virtualboxs_mac),
        network=item.get("Connection") or "default",
        is_virtio=model == "virtio",
    )
    if not nic.mac:
        vm.losses.append(f"the MAC of NIC {len(vm.nics) + 1}, which the appliance does not hold")
    vm.add_nic(nic, model)
