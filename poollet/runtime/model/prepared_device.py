"""What a driver gives for a device that it has prepared."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element


@dataclass(frozen=True)
class Kernel:
    """The kernel by which a disk without a boot loader is booted."""

    image: Path
    initramfs: Path | None
    command_line: str


@dataclass(frozen=True)
class PreparedDevice:
    """A device that is ready to go into a domain."""

    xml: Element  # without alias, address, target, serial or MAC: `domain` adds them
    handle: str = ""  # goes into the Machine's status, and a disk's serial
    size: int = 0  # that a disk is to grow to, in bytes; 0 for one that never grows
    bootable: bool = False  # the guest boots from the first such disk
    kernel: Kernel | None = None
    needs_bios: bool = False
    present_size: int = 0  # of a local disk, before it grows to `size`
    own_files: frozenset[str] = frozenset()  # all layers of a local disk, also past ones
    merging: str = ""  # the one of them that is being copied into its parent
