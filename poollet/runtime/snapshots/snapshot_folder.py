"""What a snapshot has besides its disks' layers. Every call blocks.

Its folder appears once the snapshot is whole, and tells of it when the database is lost.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import structlog

from poollet.base.files import (
    discard_dir,
    draft_dir,
    files_under,
    make_dir,
    publish_dir,
    remove_dir,
    write_file,
)
from poollet.runtime.host.layout import MachineFiles, tpm_files
from poollet.runtime.model.snapshot import Snapshot

log = structlog.get_logger()

FACTS = "snapshot.json"
NVRAM = "nvram.fd"
TPM = "tpm"

FirmwareState = Mapping[str, bytes]  # UEFI variables and TPM state, by their names in the folder


def firmware_state(files: MachineFiles, tpm_dir: Path) -> FirmwareState:
    found = {f"{TPM}/{name}": path for name, path in tpm_files(tpm_dir, files.machine_id).items()}
    if files.nvram.exists():
        found[NVRAM] = files.nvram
    return {name: path.read_bytes() for name, path in found.items()}


def put_nvram(folder: Path, files: MachineFiles) -> None:
    """From a snapshot's folder into a VM that is off. One from before its first boot has none."""
    if (folder / NVRAM).exists():
        write_file(files.nvram, (folder / NVRAM).read_bytes())
    else:
        files.nvram.unlink(missing_ok=True)


def put_tpm(folder: Path, files: MachineFiles, tpm_dir: Path) -> None:
    """The same for the TPM's state."""
    kept = files_under(folder / TPM)
    for name, path in kept.items():
        place = tpm_dir / files.machine_id / name
        make_dir(place.parent)
        write_file(place, path.read_bytes())
    if not kept:  # libvirt makes a new TPM only where there is no folder
        remove_dir(tpm_dir / files.machine_id)


def publish(files: MachineFiles, snapshot: Snapshot, state: FirmwareState) -> None:
    publish_files(files.snapshots / snapshot.id, {FACTS: msgspec.json.encode(snapshot), **state})


def fill(folder: Path, snapshot: Snapshot, state: FirmwareState) -> None:
    write_files(folder, {FACTS: msgspec.json.encode(snapshot), **state})


def publish_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    with draft_dir(folder.parent) as draft:
        write_files(draft, contents)
        publish_dir(draft, folder)


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    for name, data in contents.items():
        make_dir((folder / name).parent)
        write_file(folder / name, data)


def load(folder: Path) -> Snapshot:
    return msgspec.json.decode((folder / FACTS).read_bytes(), type=Snapshot)


def load_all(files: MachineFiles) -> dict[str, Snapshot]:
    found = {}
    for folder in sorted(files.snapshots.glob("[!.]*")):
        try:
            found[folder.name] = load(folder)
        except (OSError, msgspec.DecodeError):
            log.warning(f"{folder} is damaged; its layers are kept")
    return found


def remove(files: MachineFiles, snapshot_id: str) -> None:
    if (files.snapshots / snapshot_id).exists():
        discard_dir(files.snapshots / snapshot_id)
