"""The GPUs that can be passed through. VFIO takes a whole IOMMU group, or none of it."""

from pathlib import Path

from poollet.runtime.model.hardware import pci_slot

_NVIDIA = "0x10de"
_DISPLAY_CLASSES = ("0x0300", "0x0302")
_BRIDGE_CLASS = "0x0604"  # a bridge in a group stays with the host


def find_gpus(root: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The PCI addresses of NVIDIA GPUs, and of the other functions that must go with them.

    A GPU is left out if it has the host's screen, or shares its group with another device.
    """
    gpus = []
    functions = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        if not _is_spare_gpu(device):
            continue
        others = [
            member
            for member in sorted(device.glob("iommu_group/devices/*"))
            if member.name != device.name and not _read(member, "class").startswith(_BRIDGE_CLASS)
        ]
        if all(
            pci_slot(each.name) == pci_slot(device.name) and not _is_gpu(each) for each in others
        ):
            gpus.append(device.name)
            functions += [each.name for each in others]
    return tuple(gpus), tuple(functions)


def _is_spare_gpu(device: Path) -> bool:
    return (
        _read(device, "vendor") == _NVIDIA
        and _is_gpu(device)
        and _read(device, "boot_vga") != "1"
        and (device / "iommu_group").exists()
    )


def _is_gpu(device: Path) -> bool:
    return _read(device, "class").startswith(_DISPLAY_CLASSES)


def _read(device: Path, name: str) -> str:
    file = device / name
    return file.read_text().strip() if file.exists() else ""
