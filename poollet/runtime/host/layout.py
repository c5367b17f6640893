"""Where a machine's files are."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from poollet.base.files import files_under

# Under SELinux, virtlogd may write nowhere else.
_LIBVIRT_LOGS = Path("/var/log/libvirt/qemu")
_ID_LENGTH = 36
MANIFEST = "manifest.json"  # in a machine's folder: its objects, as the agent describes them


@dataclass(frozen=True)
class MachineFiles:
    """The paths of one VM's files."""

    state_dir: Path
    machine_id: str

    @property
    def folder(self) -> Path:
        return self.state_dir / "machines" / self.machine_id

    @property
    def volumes(self) -> Path:
        return self.folder / "volumes"

    @property
    def ignition(self) -> Path:
        return self.folder / "ignition"

    @property
    def seed(self) -> Path:
        return self.folder / "seed.raw"

    @property
    def media(self) -> Path:
        return self.folder / "media"

    @property
    def serial_mark(self) -> Path:
        return self.folder / "serial-mark.json"

    @property
    def nvram(self) -> Path:
        return self.folder / "nvram.fd"

    @property
    def snapshots(self) -> Path:
        return self.folder / "snapshots"

    @property
    def restoring(self) -> Path:
        """What a restore has fetched."""
        return self.folder / "restoring"

    def hide_state_dir(self, text: str) -> str:
        """For conditions and events, which tenants read."""
        return text.replace(f"{self.state_dir}/", "STATE_DIR/")

    def serial_log(self, *, selinux: bool) -> Path:
        if selinux:
            return _LIBVIRT_LOGS / f"{self.machine_id}-serial.log"
        return self.folder / "serial.log"


def retained_disks_dir(state_dir: Path) -> Path:
    """The disks that deleted VMs have left for their heirs."""
    return state_dir / "legacies"


def trash_dir(state_dir: Path) -> Path:
    """Under `machines`, which may be a file system of its own."""
    return state_dir / "machines" / ".trash"


def tpm_files(tpm_dir: Path, machine_id: str) -> dict[str, Path]:
    found = files_under(tpm_dir / machine_id)
    return {name: path for name, path in found.items() if path.name != ".lock"}


def unowned_files(state_dir: Path, machine_ids: Collection[str]) -> list[Path]:
    """Machines' folders and DHCP entries, which are named after a machine's ID, without one."""
    found = [*state_dir.glob("machines/[!.]*"), *state_dir.glob("networks/*/[!.]*")]
    found += retained_disks_dir(state_dir).glob("*.before-*")
    return sorted(path for path in found if path.name[:_ID_LENGTH] not in machine_ids)
