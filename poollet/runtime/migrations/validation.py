"""On the target: holds what the source sends to what the API says, and to the VM's own folder.

The source may be a stolen host. It can spoil the VM that it had, and must get at nothing else.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from iri.identity import network_uid, nic_uid
from iri.keys import SUBNETS
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.devices.volumes.disk_folder import FOLDER_NAME, all_folders, check_image
from poollet.runtime.host.firmware import described_files
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.migrations.messages import Offer
from poollet.runtime.model import validation
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot
from poollet.runtime.model.validation import require
from poollet.runtime.snapshots import snapshot_folder

_OF_THE_DISTRIBUTION = "/usr/share/"


def check_offer(offer: Offer, record: Record, expected: extension.Expected) -> None:
    """It blocks."""
    is_that_machine = all(record.labels.get(key) == text for key, text in expected.labels.items())
    require(is_that_machine, "the source offers the VM of another Machine")
    has_work = record.restore or record.inherits or record.undeletes or record.leaves_disks_to
    require(not (has_work or record.deleted_at), "the source offers a VM that is not at rest")
    validation.check_machine(iri.Machine(spec=record.spec), record.efi_vars)
    validation.check_identity(record.macs, record.smbios_uuid)
    for device in record.devices:
        validation.check_device(device.sent)
        require(device.sent.name == device.name, f"{device} has two names")
        is_known = set(filter(None, _references_of(device))) <= set(expected.references)
        require(
            is_known, f"{device} is not what its Machine lists: detach it, or restart the guest"
        )
    for snapshot_id, snapshot in record.snapshots.items():
        validation.check_id(snapshot_id, "a snapshot")
        _check_snapshot(snapshot)
    if firmware := record.hardware.firmware:
        for file in filter(None, (firmware.code, firmware.variables)):
            is_usual = os.path.normpath(file).startswith(_OF_THE_DISTRIBUTION)
            is_firmware = is_usual or Path(file) in described_files()
            require(is_firmware, f"{validation.quoted(file)} is no firmware of this host")
    for disk in offer.disks:
        require(FOLDER_NAME.fullmatch(disk.folder), "the source offers a disk in another folder")
        check_image(disk.facts.image)


def check_files(files: MachineFiles) -> None:
    """Those that have arrived. It blocks."""
    for folder in all_folders(files):
        folder.check_self_contained()
    for snapshot in snapshot_folder.load_all(files).values():
        _check_snapshot(snapshot)


def _references_of(device: Device) -> Iterator[str]:
    if device.kind == "nic":
        nic = device.nic
        yield from (nic_uid(nic), network_uid(nic), nic.network_id)
        yield from (*nic.ips, nic.attributes.get(SUBNETS, ""))
    else:
        attributes = device.volume.connection.attributes
        yield from (attributes.get(name, "") for name in ("monitors", "image"))


def _check_snapshot(snapshot: Snapshot) -> None:
    validation.check_id(snapshot.id, "a snapshot")
    for disk in snapshot.disks:
        is_inside = not disk.folder or FOLDER_NAME.fullmatch(disk.folder)
        is_plain = re.fullmatch(r"[-\w]+", disk.short_name)
        require(is_inside and is_plain, "a snapshot names a disk outside of the VM's folder")
