"""What a volume driver or a network plug-in must do. It never touches a domain."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from iri.base.errors import Transient
from iri.identity import Message
from iri.runtime.record import Device, Record


class Waiting(Transient):
    """Nothing is wrong, but the step can't be done yet."""


@dataclass(frozen=True)
class Kernel:
    """For a disk that has no boot loader."""

    image: Path
    initramfs: Path | None
    command_line: str


@dataclass(frozen=True)
class Plug:
    """A device that is ready to go into a domain."""

    xml: Element  # without alias, address, target, serial or MAC: `domain` adds them
    handle: str = ""
    size: int = 0
    bootable: bool = False
    kernel: Kernel | None = None
    needs_bios: bool = False
    present_size: int = 0  # of a local disk, before it grows to `size`


class Growth(NamedTuple):
    size: int  # as the guest is to see it
    header: int = 0  # how much larger the stored image is, for its encryption


class Driver(ABC):
    """Every method may be called again, after a crash at any point."""

    def check(self, message: Message) -> None:  # noqa: B027
        """Raises `Invalid` for what can never work. It runs before the call is accepted."""

    def check_update(self, old: Message, new: Message) -> None:  # noqa: B027
        """Raises `Invalid` for a change that can't be made in place."""

    def check_still_there(self, record: Record, device: Device) -> None:  # noqa: B027
        """For a device that the domain has. Raises if `prepare` would put a blank in its place."""

    @abstractmethod
    async def prepare(self, record: Record, device: Device) -> Plug:
        """Makes what the device needs on the host."""

    async def before_hot_plug(self, record: Record, device: Device) -> None:  # noqa: B027
        """Raises if plugging the device in now could stall the guest."""

    async def has_remains(self, record: Record, device: Device) -> bool:
        """Whether the host still acts as if a guest had the device, though libvirt shows none."""
        return False

    async def sweep(self, record: Record, device: Device) -> None:  # noqa: B027
        """Removes those remains. No guest has the device."""

    async def grow(self, record: Record, device: Device, *, running: bool) -> Growth:
        """Grows a disk that is not in use. For one in use, gives the size that QEMU is to take."""
        return Growth(0)

    async def run(self) -> None:  # noqa: B027
        """Looks after what all its devices share, for as long as the runtime runs."""

    async def libvirt_returned(self) -> None:  # noqa: B027
        """libvirt may have died in the middle of anything."""

    async def release(self, record: Record, device: Device) -> None:  # noqa: B027
        """Lets go of what `prepare` made. The domain no longer has the device."""
