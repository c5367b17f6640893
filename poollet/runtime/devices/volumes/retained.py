"""Local data disks on their way from a deleted VM to the next of its name. Every call blocks.

They pass as one folder, by one rename each way. All are marked as detached, so the heir takes
those that it lists, and keeps the others for the usual retention.
"""

import hashlib
import re
from pathlib import Path

from iri.keys import machine_name
from poollet.base.errors import Lasting
from poollet.base.files import discard_dir, make_dir, move
from poollet.runtime.devices.volumes.disk_folder import all_folders
from poollet.runtime.host.layout import MachineFiles, retained_disks_dir
from poollet.runtime.model.record import Record


def leave(record: Record, files: MachineFiles) -> None:
    retained_dir = _folder_of(record, files, record.leaves_disks_to)
    if not files.volumes.exists():  # it has passed already, or the VM never got its disks
        make_dir(retained_dir)
        return
    for folder in all_folders(files):
        if folder.load().image:
            folder.delete()
        else:
            folder.mark_detached()
    if retained_dir.exists():  # its heir was given up while this host was away
        move(retained_dir, retained_dir.with_name(f"{retained_dir.name}.before-{record.id}"))
    move(files.volumes, retained_dir)


def inherit(record: Record, files: MachineFiles) -> None:
    if files.volumes.exists():
        return
    retained_dir = _folder_of(record, files, record.inherits)
    if not retained_dir.exists():
        raise Lasting(
            f"the data disks of the last VM of its name are not in {retained_dir}: put them back, "
            "or start with empty ones by `poollet delete NAME --discard-disks`"
        )
    move(retained_dir, files.volumes)


def discard(state_dir: Path, name: str, key: str) -> None:
    retained_dir = _folder(state_dir, name, key)
    if retained_dir.exists():
        discard_dir(retained_dir)


def _folder_of(record: Record, files: MachineFiles, key: str) -> Path:
    return _folder(files.state_dir, machine_name(record.labels), key)


def _folder(state_dir: Path, name: str, key: str) -> Path:
    """With the namespace in it, no tenant can name another's."""
    digest = hashlib.sha256(f"{name}\0{key}".encode()).hexdigest()
    for_people = re.sub(r"[^a-z0-9-]", "_", name)[:150]
    return retained_disks_dir(state_dir) / f"{for_people}.{digest[:32]}"
