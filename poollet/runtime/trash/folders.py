"""A VM's folder on its way into the trash and back. Every call blocks, and is safe to repeat.

The folder moves by one rename each way. It first gets all that is kept of the VM elsewhere.
"""

import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
import structlog
from msgspec.structs import replace

from iri.keys import MACHINE_UID
from iri.snapshots import SnapshotStage
from poollet.base.errors import Lasting
from poollet.base.files import PRIVATE, discard_dir, make_dir, move, remove_dir, write_file
from poollet.runtime.devices.volumes.disk_folder import (
    DiskFolder,
    all_folders,
    delete_adopted_disks,
)
from poollet.runtime.host.layout import MachineFiles, trash_dir
from poollet.runtime.model import stored
from poollet.runtime.model.record import Record
from poollet.runtime.snapshots import snapshot_folder

log = structlog.get_logger()

_KEPT = "deleted"  # in the VM's folder; it has these
_ENTRY = "entry.json"
_RECORD = "record.json"
_FIRMWARE = "firmware"
_FOREIGN = "foreign.json"


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """One deleted VM. Field names are the stored format."""

    id: str  # its Machine's UID
    folder: str
    labels: dict[str, str]
    deleted_at: int  # Unix seconds
    bytes_used: int
    snapshots: tuple[str, ...] = ()


def keep_from_domain(files: MachineFiles, tpm_dir: Path, disks: Iterable[str]) -> None:
    """libvirt deletes UEFI variables and TPM state with the domain. `disks` are those it has."""
    kept = make_dir(files.folder / _KEPT, PRIVATE)
    if not (kept / _FIRMWARE).exists():
        snapshot_folder.publish_files(
            kept / _FIRMWARE, snapshot_folder.firmware_state(files, tpm_dir)
        )
    own = {str(path) for each in all_folders(files) for path in each.paths(each.own_files())}
    write_file(kept / _FOREIGN, msgspec.json.encode(sorted(set(disks) - own)))


def put(record: Record, files: MachineFiles) -> None:
    if not files.folder.exists():
        return
    kept = make_dir(files.folder / _KEPT, PRIVATE)
    as_it_was = replace(record, devices=record.trashed_devices or (), trashed_devices=None)
    write_file(kept / _RECORD, stored.encode(as_it_was))
    entry = Entry(
        id=record.labels.get(MACHINE_UID, record.id),
        folder=f"{record.id}-{record.deleted_at}",
        labels=record.labels,
        deleted_at=int(time.time()),
        bytes_used=sum(_bytes_in(each) for each in all_folders(files)),
        snapshots=tuple(s.id for s in record.snapshots.values() if s.stage is SnapshotStage.READY),
    )
    write_file(kept / _ENTRY, msgspec.json.encode(entry))
    move(files.folder, make_dir(trash_dir(files.state_dir), PRIVATE) / entry.folder)


def take_back(record: Record, files: MachineFiles, tpm_dir: Path) -> None:
    trashed = trash_dir(files.state_dir) / record.undeletes
    if trashed.exists():
        move(trashed, files.folder)
    elif not files.folder.exists():
        raise Lasting(f"{trashed} is gone")
    if (firmware := files.folder / _KEPT / _FIRMWARE).exists():
        snapshot_folder.put_nvram(firmware, files)
        if record.hardware.platform.tpm:
            snapshot_folder.put_tpm(firmware, files, tpm_dir)
    listed = [DiskFolder.of(files, each) for each in record.devices if each.is_local_disk]
    for folder in all_folders(files):
        if folder not in listed:
            folder.mark_detached()
    if (files.folder / _KEPT).exists():
        discard_dir(files.folder / _KEPT)


def entries_besides(state_dir: Path, known: Iterable[str]) -> list[Entry]:
    """One that can't be read is never deleted."""
    found = []
    names = {each.name for each in trash_dir(state_dir).glob("[!.]*")}
    for name in sorted(names.difference(known)):
        file = trash_dir(state_dir) / name / _KEPT / _ENTRY
        try:
            found.append(replace(msgspec.json.decode(file.read_bytes(), type=Entry), folder=name))
        except (OSError, msgspec.DecodeError):
            log.warning(f"{file} is damaged: its folder is left for you to delete")
    return found


def record_of(state_dir: Path, entry: Entry) -> Record:
    return stored.decode((trash_dir(state_dir) / entry.folder / _KEPT / _RECORD).read_bytes())


def foreign_files_of(state_dir: Path, entry: Entry, files: MachineFiles) -> list[Path]:
    """Those that took a disk's place behind our back, and so have what the guest wrote last."""
    folder = trash_dir(state_dir) / entry.folder
    file = folder / _KEPT / _FOREIGN
    named = map(Path, msgspec.json.decode(file.read_bytes()) if file.exists() else ())
    now = (
        folder / p.relative_to(files.folder) if p.is_relative_to(files.folder) else p for p in named
    )
    return [each for each in now if each.exists()]


def purge(state_dir: Path, entry: Entry) -> None:
    """It makes no file, so it works on a full disk."""
    folder = trash_dir(state_dir) / entry.folder
    if folder.exists():
        folder.rename(folder.with_name(f".{entry.folder}"))
    finish_purges(state_dir)


def finish_purges(state_dir: Path) -> None:
    for folder in trash_dir(state_dir).glob(".*"):
        delete_adopted_disks(folder)
        remove_dir(folder)


def _bytes_in(folder: DiskFolder) -> int:
    return sum(
        map(folder.bytes_used, filter(lambda n: (folder.path / n).exists(), folder.own_files()))
    )
