"""What a member knows of its control plane while nothing runs. Format 1 is `membership.json`."""

from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from poollet.base.files import write_file
from poollet.base.options import Endpoint

_FILE = "membership.json"


class Membership(msgspec.Struct, frozen=True):
    """A member has its pool's name."""

    name: str
    api_port: int
    addresses: dict[str, str]  # by name, the IP address of each member as last seen, its own too
    id: int = 0  # etcd's, once it is known

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        try:
            return msgspec.json.decode((folder / _FILE).read_bytes(), type=cls)
        except FileNotFoundError:
            return None

    def save(self, folder: Path) -> None:
        write_file(folder / _FILE, msgspec.json.encode(self))

    @property
    def address(self) -> str:
        return self.addresses[self.name]

    @property
    def others(self) -> list[str]:
        return [address for name, address in self.addresses.items() if name != self.name]

    @property
    def servers(self) -> list[str]:
        return [self.server_at(address) for _, address in sorted(self.addresses.items())]

    def server_at(self, address: str) -> str:
        return f"https://{Endpoint(address, self.api_port)}"

    def alone(self) -> Self:
        return replace(self, addresses={self.name: self.address}, id=0)


def read_epoch(folder: Path) -> int:
    """When the control plane last began anew, from a backup or by a reset."""
    return int((folder / "epoch").read_text()) if (folder / "epoch").exists() else 0


def write_epoch(folder: Path, epoch: int) -> None:
    write_file(folder / "epoch", str(epoch).encode())
