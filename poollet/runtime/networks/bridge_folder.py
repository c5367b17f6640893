"""A bridge's folder on the host. Every call blocks.

Each NIC has a file there, which is its DHCP entry and its hold on the bridge.
"""

from dataclasses import dataclass
from pathlib import Path

from poollet.base.files import make_dir, write_file

_NUMBER = ".vni"
_READABLE_DIR = 0o755  # dnsmasq reads the entries as another user
_READABLE = 0o644


@dataclass(frozen=True)
class BridgeFolder:
    """The bridge's DHCP entries and its tunnel's number."""

    path: Path

    def entries(self) -> dict[str, str]:
        return {file.name: file.read_text() for file in self.path.glob("[!.]*")}

    def entry(self, name: str) -> str | None:
        file = self.path / name
        return file.read_text() if file.exists() else None

    def write_entry(self, name: str, text: str) -> None:
        make_dir(self.path, _READABLE_DIR)
        write_file(self.path / name, text.encode(), _READABLE)

    def remove_entry(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def number(self) -> int | None:
        """The Network's number, which its tunnel goes by."""
        text = self.entry(_NUMBER)
        return int(text) if text else None

    def set_number(self, number: int) -> None:
        if self.entry(_NUMBER) != str(number):
            self.write_entry(_NUMBER, str(number))


def bridge_folders(root: Path) -> list[BridgeFolder]:
    return [BridgeFolder(path) for path in root.glob("plt*/")]
