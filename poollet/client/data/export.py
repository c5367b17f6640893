"""Saves a disk of a snapshot as a file of the user's."""

import os
import tempfile
from pathlib import Path
from typing import IO

from poollet.api.compute import Machine
from poollet.api.snapshots import MachineSnapshot
from poollet.base.errors import Fatal
from poollet.base.files import UNFINISHED
from poollet.base.tasks import in_thread
from poollet.client.guest.subresources import read_chunks, subresource_of
from poollet.client.session import Session


def volume_to_export(snapshot: MachineSnapshot, asked: str) -> str:
    """Without a name, the disk that the Machine lists first."""
    listed = (entry.name for entry in snapshot.machine_then.spec.volumes)
    names = list(
        dict.fromkeys([*(n for n in listed if n in snapshot.status.disks), *snapshot.status.disks])
    )
    if not names:
        raise Fatal("it has no disk")
    if asked and asked not in names:
        raise Fatal(f"it has no volume {asked[:253]}, only: {', '.join(names)}")
    return asked or names[0]


async def export(
    session: Session, machine: Machine, snapshot: MachineSnapshot, volume: str, file: Path
) -> None:
    """The file appears whole, or not at all."""
    subresource = await subresource_of(session, machine, "export")
    query = {"snapshot": snapshot.id, "volume": volume, "suffix": file.suffix.lower()}
    session.progress.update(machine.name, f'converting volume "{volume}"')
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=UNFINISHED) as drafts:
        draft = Path(drafts, file.name)
        await in_thread(draft.touch, 0o600)
        with await in_thread(lambda: draft.open("wb")) as output:
            async for chunk in read_chunks(subresource, query):
                _write_sparsely(output, chunk)
                session.progress.update(machine.name, f"saved {output.tell() >> 28 << 8} MiB")
            output.truncate()
            await in_thread(os.fsync, output.fileno())
        await in_thread(draft.rename, file)


def _write_sparsely(output: IO[bytes], chunk: bytes) -> None:
    if chunk == bytes(len(chunk)):
        output.seek(len(chunk), os.SEEK_CUR)
    else:
        output.write(chunk)
