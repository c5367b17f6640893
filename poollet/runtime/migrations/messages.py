"""What two runtimes say to each other, in the order in which they say it.

Class and field names are the wire format, which hosts of different releases share.
"""

from typing import Literal

from msgspec import Struct

from poollet.runtime.devices.volumes.disk_folder import Disk

Channel = Literal["control", "memory", "disks"]


class Message(Struct, frozen=True, tag=True):
    """The base of all messages."""


class Hello(Message, frozen=True):
    """Opens each connection. On all but the control channel, QEMU's own bytes follow."""

    channel: Channel


class OfferedDisk(Struct, frozen=True):
    """A local disk that the target must make."""

    folder: str
    facts: Disk
    size: int
    image_content: str = ""  # a digest of its image's files


class Running(Struct, frozen=True):
    """What a guest that moves live depends on."""

    domain_type: str
    cpu_model: str  # empty if it has the host's own CPU
    own_cpu: list[str]
    is_paused_by_user: bool


class Offer(Message, frozen=True):
    """The source's first message: the VM, and what it needs."""

    record: bytes
    architecture: str
    disks: list[OfferedDisk]
    bytes_used: int  # by all files but the images
    running: Running | None
    is_dry_run: bool
    schema: int = 0  # of the record


class Accepted(Message, frozen=True):
    """The target takes it."""

    missing_images: list[str]  # by digest. The files of each follow


class FileStart(Message, frozen=True):
    """Begins a file."""

    name: str
    size: int


class Chunk(Message, frozen=True):
    """A part of the last file that was started. What no chunk covers is zeros."""

    offset: int
    data: bytes


class FilesEnd(Message, frozen=True):
    """Ends a batch: each image, then the VM's own files, then those of its TPM."""


class Begin(Message, frozen=True):
    """Starts libvirt's migration, with the domain's XML."""

    xml: str
    cookie: bytes
    disks: list[str]


class Prepared(Message, frozen=True):
    """The target's QEMU waits for the memory."""

    cookie: bytes


class Finish(Message, frozen=True):
    """The source's last message. From here on, it no longer decides alone."""

    cookie: bytes
    serial_output: bytes = b""  # since the log was copied


class Arrived(Message, frozen=True):
    """The target has stored that it has the guest."""


class Refusal(Message, frozen=True):
    """From the target, in place of any answer. It has stored that the guest never runs there."""

    cause: str


AnyMessage = (
    Hello
    | Offer
    | Accepted
    | FileStart
    | Chunk
    | FilesEnd
    | Begin
    | Prepared
    | Finish
    | Arrived
    | Refusal
)
