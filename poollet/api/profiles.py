"""poollet.dev: a Machine's hardware beyond its class, and the probe of its guest."""

from typing import Annotated

from iri.images import LONGEST_URL
from poollet.api.compute import Machine
from poollet.api.fleets import API_VERSION
from poollet.api.meta import BY_NAME, EntryName, Object, Part, one_of, rule, schema
from poollet.api.operations.restores import STARTS_FROM

PROFILE = "poollet.dev/profile"  # an annotation of a Machine: the name of its MachineProfile
_AT_NEXT_START = schema(changes="A change applies at the guest's next start.")
_AT_ONCE = schema(changes="A change applies at once.")
Port = Annotated[int, schema(minimum=1, maximum=65535)]


class CdRom(Part):
    """A CD-ROM drive, and the image in it."""

    name: EntryName
    """The drive's name, which `bootOrder` goes by."""
    image: Annotated[str, schema(maxLength=LONGEST_URL), _AT_ONCE] = ""
    """The ISO in the drive: a URL, a name that was imported, or REGISTRY/NAME:TAG."""
    ejected: Annotated[bool, _AT_ONCE] = False
    """Leaves the drive empty."""


class DiskSettings(Part):
    """How one disk differs from the others."""

    name: EntryName
    """The name of one of the Machine's volumes."""
    bus: Annotated[str, one_of("virtio", "sata", "scsi")]
    """`scsi` is virtio-scsi."""


class TcpProbe(Part):
    """Passes when a port takes connections."""

    port: Port
    """The guest's port that must take a connection."""


class HttpProbe(Part):
    """Passes when a page is served."""

    port: Annotated[int, schema(default=80, minimum=1, maximum=65535)] = 80
    """The guest's port."""
    path: Annotated[str, schema(default="/", pattern="^/[!-~]*$", maxLength=1024)] = "/"
    """The path whose GET must be answered with a status from 200 to 399."""


class SerialProbe(Part):
    """Passes when the guest has printed a text."""

    text: Annotated[str, schema(minLength=1, maxLength=256)]
    """What the guest must have written to its serial port since its start, such as `login:`."""


class AgentProbe(Part):
    """Passes when the guest agent answers."""


class Probe(Part):
    """How to find out that a guest is ready."""

    guest_agent: AgentProbe | None = None
    """As `{}`, it asks the QEMU guest agent, and gives the Machine a channel for that."""
    tcp: TcpProbe | None = None
    """Connects to a port. The Machine needs a NIC on a bridge or a LAN."""
    http: HttpProbe | None = None
    """Asks a web server. The Machine needs a NIC on a bridge or a LAN."""
    serial: SerialProbe | None = None
    """Looks for a text on the serial port."""
    period_seconds: Annotated[int, schema(default=10, minimum=1, maximum=3600)] = 10
    """The time between probes. A guest that has just started is probed each second."""
    failure_threshold: Annotated[int, schema(default=3, minimum=1, maximum=100)] = 3
    """After how many failures in a row a guest that was ready no longer is."""


_ONE_KIND = rule(
    "[has(self.guestAgent), has(self.tcp), has(self.http), has(self.serial)]"
    ".exists_one(given, given)",
    "needs one of guestAgent, tcp, http and serial",
)
_DRIVES = schema(x_list_type="map", x_list_map_keys=["name"], maxItems=4)
_SECURE_BOOT_NEEDS_UEFI = rule(
    "!has(self.secureBoot) || !self.secureBoot || !has(self.firmware) || self.firmware != 'BIOS'",
    "secureBoot needs UEFI",
)


class ProfileSpec(Part):
    """The firmware, devices and probe of a Machine."""

    firmware: Annotated[str, one_of("UEFI", "BIOS")] = ""
    """Without it, a guest boots by UEFI, unless its disk can boot only by BIOS."""
    secure_boot: Annotated[bool, schema(changes="It can't change for a Machine that has a VM.")] = (
        False
    )
    """Lets only loaders start that are signed under the keys in the host's firmware."""
    tpm: Annotated[bool, schema(changes="It comes at the next start, and can't be removed.")] = (
        False
    )
    """Adds a TPM 2.0, whose state lasts until the Machine is deleted."""
    screen: bool = False
    """Adds a screen, a keyboard and a pointer, which `poollet screen` shows."""
    guest_agent: bool = False
    """Adds a channel for the QEMU guest agent, which tells the guest's addresses."""
    cdroms: Annotated[list[CdRom], _DRIVES] = []
    """CD-ROM drives, on SATA."""
    boot_order: Annotated[list[EntryName], schema(x_list_type="set", maxItems=64)] = []
    """Names of the Machine's volumes and of CD-ROMs.

    Without it, the first disk is tried, and then the CD-ROMs.
    """
    disk_bus: Annotated[str, one_of("virtio", "sata", default="virtio")] = "virtio"
    """`sata` is for guests without virtio. Its disks come and go only at a restart."""
    disks: Annotated[list[DiskSettings], BY_NAME] = []
    """Disks that are on another bus than `diskBus`."""
    nic_model: Annotated[str, one_of("virtio", "e1000e", default="virtio")] = "virtio"
    """`e1000e` is for guests without virtio."""
    cpu_model: Annotated[str, schema(pattern="^[-_.a-zA-Z0-9]*$", maxLength=64)] = ""
    """One that `virsh domcapabilities` calls usable. Without it, the guest has the host's CPU."""
    readiness_probe: Annotated[Annotated[Probe, _ONE_KIND] | None, _AT_ONCE] = None
    """Gives the Machine the condition `GuestReady`, which `launch` and fleets wait for."""

    def bus_of(self, volume: str) -> str:
        return next((each.bus for each in self.disks if each.name == volume), self.disk_bus)


class MachineProfile(Object):
    """Hardware and a probe, for the Machines that name it in the annotation poollet.dev/profile."""

    API_VERSION = API_VERSION
    PLURAL = "machineprofiles"
    spec: Annotated[ProfileSpec, _SECURE_BOOT_NEEDS_UEFI, _AT_NEXT_START] = ProfileSpec()
    """What those Machines get."""


def images_of(machine: Machine, profile: MachineProfile | None) -> list[str]:
    """Those that its host must have or pull."""
    disks = [each.local_disk.image for each in machine.spec.volumes if each.local_disk]
    if STARTS_FROM in machine.metadata.annotations:  # it brings its own
        disks = []
    drives = profile.spec.cdroms if profile else []
    return [*disks, *(cdrom.image for cdrom in drives if not cdrom.ejected)]
