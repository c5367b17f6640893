"""What a profile asks for, as the record keeps it. Field names are the stored format."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from iri.v1alpha1 import extension_pb2 as extension

MAX_CDROMS = 4


class Platform(Struct, frozen=True, kw_only=True):
    """The part of a profile that a guest gets only when it starts."""

    firmware: str = ""  # "UEFI", "BIOS", or empty for the one that the boot disk needs
    secure_boot: bool = False
    tpm: bool = False
    screen: bool = False
    guest_agent: bool = False
    cdroms: tuple[str, ...] = ()  # the names of the drives
    boot_order: tuple[str, ...] = ()
    sata: bool = False
    e1000e: bool = False
    cpu_model: str = ""
    disk_buses: dict[str, str] = {}  # by a volume's name

    def bus_of(self, volume: str) -> str:
        return self.disk_buses.get(volume) or ("sata" if self.sata else "virtio")


class Probe(Struct, frozen=True, kw_only=True):
    """How to tell that the guest is ready."""

    kind: str
    port: int = 0
    text: str = ""
    period_seconds: int
    failure_threshold: int


_IN_WORDS = {
    "firmware": "firmware",
    "secure_boot": "Secure Boot",
    "tpm": "TPM",
    "screen": "screen",
    "guest_agent": "guest agent",
    "cdroms": "CD-ROM drives",
    "boot_order": "boot order",
    "sata": "disk bus",
    "disk_buses": "buses of single disks",
    "e1000e": "NIC model",
    "cpu_model": "CPU model",
}


def differences(old: Platform, new: Platform) -> list[str]:
    return [words for name, words in _IN_WORDS.items() if getattr(old, name) != getattr(new, name)]


def platform_in(profile: extension.Profile) -> Platform:
    return Platform(
        firmware=profile.firmware,
        secure_boot=profile.secure_boot,
        tpm=profile.tpm,
        screen=profile.screen,
        guest_agent=profile.guest_agent,
        cdroms=tuple(cdrom.name for cdrom in profile.cdroms),
        boot_order=tuple(profile.boot_order),
        sata=profile.sata,
        disk_buses=dict(profile.disk_buses),
        e1000e=profile.e1000e,
        cpu_model=profile.cpu_model,
    )


def media_in(profile: extension.Profile) -> dict[str, str]:
    return {cdrom.name: cdrom.image for cdrom in profile.cdroms if cdrom.image}


def probe_in(profile: extension.Profile) -> Probe | None:
    if not profile.HasField("probe"):
        return None
    probe = profile.probe
    return Probe(
        kind=probe.kind,
        port=probe.port,
        text=probe.text,
        period_seconds=probe.period_seconds,
        failure_threshold=probe.failure_threshold,
    )


def profile_of(
    platform: Platform, media: Mapping[str, str], probe: Probe | None
) -> extension.Profile:
    """The message that the three were taken from."""
    fields = msgspec.structs.asdict(platform)
    fields["cdroms"] = [{"name": name, "image": media.get(name, "")} for name in platform.cdroms]
    fields["probe"] = msgspec.structs.asdict(probe) if probe else None
    return extension.Profile(**fields)
