"""What the runtime accepts. Callers may be buggy, and what they send comes from tenants."""

import ipaddress
import re
import uuid
from collections.abc import Callable, Mapping, Sequence

from iri.identity import Message, is_same_device
from iri.images import parse_image
from iri.keys import MACHINE_UID
from iri.service import Invalid, Refused
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.model.device import Device
from poollet.runtime.model.hardware import EfiVar
from poollet.runtime.model.profile import MAX_CDROMS, Platform
from poollet.runtime.model.record import Record

MAX_IGNITION = 2 << 20
MAX_METADATA = 512 << 10
MAX_DEVICE_MESSAGE = 512 << 10
MAX_DISK = 1 << 50
MAX_ADDRESSES = 16
MAX_EFI_DATA = 32 << 10

_LABEL = r"[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_HOSTNAME = re.compile(rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}")
_DEVICE = re.compile(r"[a-z]d[a-z]{1,2}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_HANDLE = re.compile(r"[!-~]{1,255}")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Invalid(otherwise)


def quoted(text: str) -> str:
    """A caller's text, short and on one line."""
    return repr(text[:80])


def check_machine(machine: iri.Machine, efi_vars: Sequence[EfiVar]) -> None:
    spec = machine.spec
    check_metadata(machine.metadata.labels)
    check_metadata(machine.metadata.annotations)
    check_power(spec.power)
    require(len(spec.ignition_data) <= MAX_IGNITION, "the Ignition data is over 2 MiB")
    hostname = spec.guest_config.hostname
    require(not hostname or _HOSTNAME.fullmatch(hostname), f"{quoted(hostname)} is no host name")
    size = sum(len(variable.name + variable.value) + 64 for variable in efi_vars)
    require(size <= MAX_EFI_DATA, "the UEFI variables are over 32 KiB")
    for variable in efi_vars:
        require(_HANDLE.fullmatch(variable.name), f"{quoted(variable.name)} can't name a variable")
        try:
            uuid.UUID(variable.uuid)
        except ValueError:
            raise Invalid(f"UEFI variable {variable.name}: its uuid is malformed") from None


def check_profile(profile: extension.Profile, *, has_efi_vars: bool) -> None:
    require(profile.firmware in ("", "UEFI", "BIOS"), f"{quoted(profile.firmware)} is no firmware")
    if profile.firmware == "BIOS":
        require(not profile.secure_boot, "Secure Boot needs UEFI, and the profile asks for BIOS")
        require(not has_efi_vars, "efiVars need UEFI, and the profile asks for BIOS")
    drives = [cdrom.name for cdrom in profile.cdroms]
    require(len(drives) <= MAX_CDROMS, f"a machine has at most {MAX_CDROMS} CD-ROMs")
    require(len(profile.boot_order) <= 64, "a boot order has at most 64 entries")
    require(len(profile.disk_buses) <= 64, "at most 64 disks can have a bus of their own")
    for bus in profile.disk_buses.values():
        require(bus in ("virtio", "sata", "scsi"), f"{quoted(bus)} is no bus for a disk")
    for names in (drives, profile.boot_order):
        require(len(set(names)) == len(names), "the profile lists a device twice")
        for name in names:
            require(_NAME.fullmatch(name), f"{quoted(name)} can't name a device")
    for cdrom in profile.cdroms:
        if cdrom.image:
            parse_image(cdrom.image)
    if profile.HasField("probe"):
        _check_probe(profile.probe)


def check_platform_change(record: Record, new: Platform) -> None:
    """Refuses a change that would lose what the guest has stored in its firmware or TPM."""
    old = record.hardware.platform
    require(
        new.tpm or not old.tpm, "its TPM can't be removed, which would lose what is sealed in it"
    )
    require(
        new.secure_boot == old.secure_boot,
        "Secure Boot can't be switched once a VM is made: undo that edit",
    )


def _check_probe(probe: extension.Probe) -> None:
    kinds = ("guestAgent", "tcp", "http", "serial")
    require(probe.kind in kinds, f"{quoted(probe.kind)} is no kind of probe")
    require(
        probe.period_seconds and probe.failure_threshold, "a probe needs a period and a threshold"
    )
    if probe.kind in ("tcp", "http"):
        require(0 < probe.port < 65536, f"{probe.port} is no port")
    if probe.kind == "http":
        require(re.fullmatch(r"/[!-~]{0,1023}", probe.text), f"{quoted(probe.text)} is no path")
    if probe.kind == "serial":
        require(0 < len(probe.text) <= 256, "a serial probe needs a text of up to 256 characters")


def check_id(given: str, of: str = "a VM") -> None:
    """It names a folder."""
    require(_UUID.fullmatch(given), f"{quoted(given)} is no ID of {of}")


def check_snapshot(snapshot_id: str, name: str) -> None:
    check_id(snapshot_id, "a snapshot")
    require(re.fullmatch(r"[-./a-z0-9]{1,320}", name), f"{quoted(name)} can't name a snapshot")


def check_identity(macs: Mapping[str, str], smbios_uuid: str) -> None:
    if smbios_uuid:
        check_id(smbios_uuid)
    for mac in macs.values():
        require(re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", mac), f"{quoted(mac)} is no MAC")


def check_metadata(entries: Mapping[str, str]) -> None:
    size = sum(len(key) + len(value) for key, value in entries.items())
    require(size <= MAX_METADATA, "labels or annotations are over 512 KiB")


def check_power(power: int) -> None:
    require(power in iri.Power.values(), f"{power} is no power state")


def check_device(message: Message) -> None:
    require(
        _NAME.fullmatch(message.name),
        f"{quoted(message.name)} can't name a device: use up to 253 letters, digits, -, _ and .",
    )
    require(message.ByteSize() <= MAX_DEVICE_MESSAGE, "its description is over 512 KiB")
    if isinstance(message, iri.Volume):
        _check_volume(message)
    else:
        _check_addresses(message.ips)


def check_distinct(devices: Sequence[Device]) -> None:
    for index, device in enumerate(devices):
        for other in devices[:index]:
            require(
                not device.collides_with(other), f"{device} has the name, device or disk of {other}"
            )


def check_update(old: Device, new: Message) -> None:
    require(is_same_device(old.sent, new), f"{old} would be another device: detach it first")


def check_first_of_its_machine(
    labels: Mapping[str, str], matching: Callable[[Mapping[str, str]], list[Record]]
) -> None:
    """A create that is sent again, after its reply was lost, must not make a second VM."""
    uid = labels.get(MACHINE_UID)
    twins = matching({MACHINE_UID: uid}) if uid else []
    if twins:
        raise Refused(f"this Machine already has the VM {twins[0].id}")


def _check_volume(volume: iri.Volume) -> None:
    require(
        _DEVICE.fullmatch(volume.device) and volume.device[1:] != "dzz",  # the seed's
        f"{quoted(volume.device)} is no device name: use oda, odb, … odzy",
    )
    require(
        volume.HasField("local_disk") != volume.HasField("connection"),
        "a volume needs either a local disk or a connection",
    )
    for size in (volume.local_disk.size_bytes, volume.connection.effective_storage_bytes):
        require(0 <= size <= MAX_DISK, f"a size of {size} bytes is not between 0 and 1 PiB")
    if volume.HasField("connection"):
        handle = volume.connection.handle
        require(_HANDLE.fullmatch(handle), f"{quoted(handle)} is no volume handle")
    elif volume.local_disk.image.image:
        parse_image(volume.local_disk.image.image)


def _check_addresses(addresses: Sequence[str]) -> None:
    require(len(addresses) <= MAX_ADDRESSES, f"a NIC has at most {MAX_ADDRESSES} addresses")
    for text in addresses:
        try:
            ipaddress.ip_address(text)
        except ValueError:
            raise Invalid(f"{quoted(text)} is no IP address") from None
        require("%" not in text, f"{quoted(text)} is no IP address")
