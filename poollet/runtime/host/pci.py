"""The PCI devices that can be passed through. VFIO takes a whole IOMMU group, or none of it."""

from collections.abc import Mapping
from pathlib import Path

from iri.resources import GPU
from poollet.runtime.model.capacity import PciDevice
from poollet.runtime.model.hardware import pci_slot

_NVIDIA = "0x10de"
_DISPLAY_CLASSES = ("0x0300", "0x0302")
_BRIDGE_CLASS = "0x0604"  # a bridge in a group stays with the host


def find_devices(root: Path, listed: Mapping[str, str]) -> tuple[list[PciDevice], list[str]]:
    """NVIDIA's GPUs and the `listed` ones, and why any of the listed is left out.

    `listed` has the resource name for each address, or for each VENDOR:DEVICE.
    """
    found: list[PciDevice] = []
    errors = []
    unmatched = set(listed)
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        model = f"{_read(device, 'vendor')[2:]}:{_read(device, 'device')[2:]}"
        unmatched -= {device.name, model}
        named = listed.get(device.name) or listed.get(model)
        whole = next((each for each in found if device.name in each.other_functions), None)
        if whole and named and named != whole.kind:
            errors.append(f"{device.name} goes with {whole.address}, as {whole.kind}")
        if whole or not (named or _is_nvidia_gpu(device)):
            continue
        others = _others_in_its_group(device)
        if error := _validation_error(device, others):
            if named:
                errors.append(f"{device.name} {error}")
            continue
        node = max(0, int(_read(device, "numa_node") or 0))  # -1 on a host with one node
        found.append(PciDevice(named or GPU, device.name, tuple(o.name for o in others), node))
    return found, errors + [f"the host has no {each}" for each in sorted(unmatched)]


def _others_in_its_group(device: Path) -> list[Path]:
    return [
        member
        for member in sorted(device.glob("iommu_group/devices/*"))
        if member.name != device.name and not _read(member, "class").startswith(_BRIDGE_CLASS)
    ]


def _validation_error(device: Path, others: list[Path]) -> str:
    if not (device / "iommu_group").exists():
        return "is in no IOMMU group: turn the IOMMU on"
    if _read(device, "boot_vga") == "1":
        return "has the host's screen"
    for other in others:
        if pci_slot(other.name) != pci_slot(device.name) or _is_gpu(other):
            return f"shares its IOMMU group with {other.name}"
    return ""


def _is_nvidia_gpu(device: Path) -> bool:
    return _read(device, "vendor") == _NVIDIA and _is_gpu(device)


def _is_gpu(device: Path) -> bool:
    return _read(device, "class").startswith(_DISPLAY_CLASSES)


def _read(device: Path, name: str) -> str:
    file = device / name
    return file.read_text().strip() if file.exists() else ""
