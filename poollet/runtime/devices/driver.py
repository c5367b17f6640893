"""What a volume driver or a network plug-in must do. It never touches a domain."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from iri.identity import Message
from poollet.base.errors import Transient
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record


class Growth(NamedTuple):
    """The size that a disk is to have, and that of its encryption header."""

    size: int  # as the guest is to see it
    header: int = 0  # how much larger the stored image is, for its encryption


class TakenOver(Transient):
    """The guest has run on another host since, so a restore from before that must not go on."""


class Driver(ABC):
    """Serves one kind of device on the host. Only `prepare` is required.

    Every method may be called again, after a crash at any point. None may block: files are
    touched through `in_thread`.
    """

    why_not_migrate = ""  # for a device that is tied to its host

    def check(self, message: Message) -> None:  # noqa: B027
        """Raises `Invalid` for what can never work. It runs before the call is accepted."""

    def check_update(self, old: Message, new: Message) -> None:  # noqa: B027
        """Raises `Invalid` for a change that can't be made in place."""

    async def check_still_there(self, record: Record, device: Device) -> None:  # noqa: B027
        """For a device that the domain has. Raises if `prepare` would put a blank in its place."""

    @abstractmethod
    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        """Makes what the device needs on the host. `Waiting` or `Transient` has it called again.

        After a lost database, keys are empty until the agent sends them: wait for that.
        """

    async def before_hot_plug(self, record: Record, device: Device) -> None:  # noqa: B027
        """Raises if plugging the device in now could stall the guest."""

    async def check_reachable(self, record: Record, device: Device) -> None:  # noqa: B027
        """Raises if a VM that came to this host could not use the device."""

    async def before_arrival(self, record: Record, device: Device) -> None:  # noqa: B027
        """A migration's QEMU has the device. Returns once it would work for the guest."""

    async def in_use(self, record: Record, device: Device) -> None:  # noqa: B027
        """A guest on this host has just begun to use the device. It must not take long."""

    async def before_first_start(self, record: Record, device: Device) -> None:  # noqa: B027
        """Raises if another host's guest uses it. Comes until this process has seen the VM run."""

    async def take_over(self, record: Record, devices: Sequence[Device]) -> None:  # noqa: B027
        """Makes sure that no guest of a fenced host can ever use the devices again."""

    async def has_remains(self, record: Record, device: Device) -> bool:
        """Whether the host still acts as if a guest had the device, though libvirt shows none."""
        return False

    async def sweep(self, record: Record, device: Device) -> None:  # noqa: B027
        """Removes those remains. No guest has the device."""

    async def grow(self, record: Record, device: Device, *, running: bool) -> Growth:
        """Grows a disk that is not in use. For one in use, gives the size that QEMU is to take."""
        return Growth(0)

    async def libvirt_returned(self) -> None:  # noqa: B027
        """Called at each connection to libvirt, which may have died in the middle of anything."""

    async def release(self, record: Record, device: Device) -> None:  # noqa: B027
        """Lets go of what `prepare` made. The domain no longer has the device."""
