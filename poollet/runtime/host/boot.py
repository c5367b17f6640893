"""What lasts for one boot of the host."""

from pathlib import Path


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def halt_mark(state_dir: Path, boot: str) -> Path:
    """While this file is there, no guest starts in that boot."""
    return state_dir / f"halted-{boot}"
