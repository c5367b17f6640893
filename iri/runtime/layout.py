"""Where a machine's files are."""

from dataclasses import dataclass
from pathlib import Path

# Under SELinux, virtlogd may write nowhere else.
_LIBVIRT_LOGS = Path("/var/log/libvirt/qemu")


@dataclass(frozen=True)
class MachineFiles:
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
    def nvram(self) -> Path:
        return self.folder / "nvram.fd"

    def serial_log(self, *, selinux: bool) -> Path:
        if selinux:
            return _LIBVIRT_LOGS / f"{self.machine_id}-serial.log"
        return self.folder / "serial.log"
