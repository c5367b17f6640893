"""A VM as another hypervisor describes it."""

import contextlib
import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from poollet.base.errors import Fatal


class Extent(NamedTuple):
    """Where a disk's file lies in an archive, or beside its descriptor."""

    offset: int
    size: int


@dataclass(kw_only=True)
class SourceFile:
    """A disk's data. An appliance's is a stranger's, and is read without privileges."""

    path: Path
    format: str = ""  # as QEMU calls it; empty for an appliance's, whose content decides
    extents: list[Extent] = field(default_factory=list)  # of an appliance's, in order
    checksums: list[tuple[str, str]] = field(default_factory=list)  # one for each extent, or none


@dataclass(kw_only=True)
class SourceDisk:
    """A disk, under the name that its description has for it."""

    label: str
    file: SourceFile | None  # None for one that is empty
    bus: str
    boot_order: int = 0  # 0 for one that is not booted from
    size: int = 0  # as described, if at all, until its file is looked at


@dataclass(kw_only=True)
class SourceNic:
    """A NIC, and the bridge or the network that it was on."""

    mac: str
    network: str
    is_virtio: bool
    is_bridge: bool = False
    vlan: str = ""

    @property
    def lan(self) -> str:
        return f"{self.network}/{self.vlan}" if self.vlan else self.network


@dataclass(kw_only=True)
class SourceVm:
    """All that comes along, and a sentence for each thing that does not."""

    name: str
    cpus: int
    memory: int
    architecture: str = "x86_64"
    smbios_uuid: str = ""
    is_uefi: bool = False
    secure_boot: bool = False  # its variables decide, if it has any
    variables: SourceFile | None = None
    has_tpm: bool = False
    tpm_state: SourceFile | None = None
    has_screen: bool = True
    has_guest_agent: bool = False
    disks: list[SourceDisk] = field(default_factory=list)
    nics: list[SourceNic] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)

    def add_disk(self, disk: SourceDisk) -> None:
        """Nearly every guest has a driver for SATA."""
        if disk.bus not in ("virtio", "scsi", "sata"):
            self.losses.append(f"the {disk.bus} bus of disk {disk.label}: it is on SATA")
            disk.bus = "sata"
        self.disks.append(disk)

    def add_nic(self, nic: SourceNic, model: str) -> None:
        if model.lower() not in ("virtio", "e1000e"):
            self.losses.append(f"the model {model} of NIC {len(self.nics) + 1}: it is an e1000e")
        self.nics.append(nic)


def number_in(text: str | None, what: str) -> int:
    if text is None:
        raise Fatal(f"it does not give its {what}")
    if not re.fullmatch(r"[0-9]{1,19}", text.strip()):
        raise Fatal(f"its {what} is {text[:40]!r}, and no number")
    return int(text)


def mac_in(text: str) -> str:
    """Empty for a NIC that has none yet."""
    digits = re.sub("[-:]", "", text.strip().lower())
    if digits and not re.fullmatch("[0-9a-f][02468ace][0-9a-f]{10}", digits):
        raise Fatal(f"{text[:40]!r} is no NIC's MAC address")
    return bytes.fromhex(digits).hex(":")


def uuid_in(text: str) -> str:
    with contextlib.suppress(ValueError):
        return str(uuid.UUID(text.strip())) if text.strip() else ""
    raise Fatal(f"{text[:40]!r} is no UUID")
