"""A volume or a NIC of a VM. Field names are the stored format."""

import base64
import hashlib
import re
import uuid
from typing import Literal

from msgspec import Struct

from iri.identity import Message, remote_disk
from iri.v1alpha1 import machine_pb2 as iri

Kind = Literal["volume", "nic", "cdrom"]  # a CD-ROM is never stored: it follows from the profile
CDROM_ALIAS = "ua-cdrom-"
_NOUNS = {"volume": "volume", "nic": "NIC", "cdrom": "CD-ROM"}


class Device(Struct, frozen=True):
    """A volume or a NIC. Only one that is `leaving` is ever taken from a guest."""

    kind: Kind
    name: str
    message: bytes  # as it was sent, since clients compare what they get back
    port: int  # its PCIe root port; for a CD-ROM, its SATA port
    leaving: bool = False
    plugin: str = ""  # the network plug-in that made a NIC

    def __repr__(self) -> str:
        return f'{_NOUNS[self.kind]} "{self.name}"'

    @property
    def volume(self) -> iri.Volume:
        return iri.Volume.FromString(self.message)

    @property
    def nic(self) -> iri.NetworkInterface:
        return iri.NetworkInterface.FromString(self.message)

    @property
    def sent(self) -> Message:
        return self.nic if self.kind == "nic" else self.volume

    @property
    def short_name(self) -> str:
        """Its name as a file or libvirt can take it: without dots, and at most 63 characters."""
        if re.fullmatch(r"[-\w]{1,63}", self.name):
            return self.name
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:16]
        return f"{self.name[:46].replace('.', '_')}_{digest}"

    @property
    def alias(self) -> str:
        if self.kind == "nic":
            return f"ua-networkinterface-{self.short_name}"
        if self.kind == "cdrom":
            return CDROM_ALIAS + self.short_name
        return "ua-volume-" + base64.urlsafe_b64encode(self.name.encode()).decode().rstrip("=")

    @property
    def target(self) -> str:
        """A volume's name on the domain's bus: `vda` for the device `oda`."""
        return "v" + self.volume.device[1:]

    @property
    def is_remote(self) -> bool:
        return self.kind == "volume" and self.volume.HasField("connection")

    @property
    def is_local_disk(self) -> bool:
        return self.kind == "volume" and not self.is_remote

    @property
    def rank(self) -> tuple[int, str]:
        """A volume's place among the others: odz comes before odaa."""
        return len(self.target), self.target

    def collides_with(self, other: "Device") -> bool:
        """Whether one guest can't have both."""
        if self.alias == other.alias:
            return True
        if self.kind != "volume" or other.kind != "volume":
            return False
        is_same_disk = self.is_remote and remote_disk(self.volume) == remote_disk(other.volume)
        return is_same_disk or self.target == other.target


def kind_of(message: Message) -> Kind:
    return "volume" if isinstance(message, iri.Volume) else "nic"


def serialized(message: Message) -> bytes:
    return message.SerializeToString(deterministic=True)


def derived_uuid(name: str) -> str:
    """Version 5 in the nil namespace, but made with SHA-256."""
    digest = hashlib.sha256(bytes(16) + name.encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=5))
