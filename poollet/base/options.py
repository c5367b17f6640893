"""How an option is declared: once, as a dataclass field. Flags and docs follow from it."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

T = TypeVar("T")


class Endpoint(NamedTuple):
    """An address to listen on. Without a host, it is every address."""

    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "::1") or self.host.startswith("127.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Duration = Annotated[float, "seconds"]
Bytes = Annotated[int, "bytes"]
Subnet = IPv4Network | IPv6Network


def option(default: T, group: str | None, text: str, **more: Any) -> T:
    """Without a group it is hidden. `more` may hold aliases, variable, metavar and may_be_zero."""
    return field(default_factory=lambda: default, metadata={"group": group, "help": text, **more})


@dataclass(frozen=True, kw_only=True)
class StateOptions:
    """The state directory, and the paths that follow from it."""

    state_dir: Path = option(
        Path("/var/lib/poollet"), "General", "Where disks, images, the database and keys live."
    )

    @property
    def private_dir(self) -> Path:
        """For what QEMU must not read."""
        return self.state_dir / "private"

    @property
    def control_plane_dir(self) -> Path:
        return self.private_dir / "control-plane"

    @property
    def membership_file(self) -> Path:
        """It exists on the members of a control plane that is open to other hosts."""
        return self.control_plane_dir / "membership.json"

    @property
    def removal_mark(self) -> Path:
        """It exists on a former member."""
        return self.private_dir / "removed-member"

    @property
    def admin_socket(self) -> Path:
        return self.private_dir / "agent.sock"

    @property
    def runtime_socket(self) -> Path:
        return self.state_dir / "iri.sock"
