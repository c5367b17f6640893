"""Reads a snapshot or a backup, by way of a host: a whole disk, a folder's entries, or a file."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

import msgspec

from poollet.api.compute import Machine
from poollet.base.errors import Fatal
from poollet.client.data import snapshots
from poollet.client.data.backups import backups_for
from poollet.client.guest.subresources import Subresource, read_chunks, subresource_of
from poollet.client.session import Session


class Entry(msgspec.Struct):
    """One in a guest's folder."""

    name: str
    kind: str  # file, folder, link or other
    size: int = 0
    modified: int = 0  # in Unix seconds


class Stored(NamedTuple):
    """A snapshot or a backup, and where a host serves it."""

    name: str
    subresource: Subresource
    query: Mapping[str, str]
    machine: Machine  # as it was then
    disks: Mapping[str, int]

    def volume(self, asked: str) -> str:
        """Without a name, the disk that the Machine lists first."""
        listed = (entry.name for entry in self.machine.spec.volumes if entry.name in self.disks)
        names = list(dict.fromkeys([*listed, *self.disks]))
        if not names:
            raise Fatal("it has no disk")
        if asked and asked not in names:
            raise Fatal(f"it has no volume {asked[:253]}, only: {', '.join(names)}")
        return asked or names[0]

    def disk(self, volume: str, suffix: str) -> AsyncIterator[bytes]:
        return self._read(volume=volume, suffix=suffix.lower())

    async def entries(self, path: str) -> list[Entry]:
        """A file's are itself."""
        listed = b"".join([chunk async for chunk in self._read(list=path or "/")])
        return msgspec.json.decode(listed, type=list[Entry])

    async def is_folder(self, path: str) -> bool:
        listed = b"".join([chunk async for chunk in self._read(kind=path or "/")])
        return msgspec.json.decode(listed, type=str) == "folder"

    def content(self, path: str) -> AsyncIterator[bytes]:
        """A folder's is a tar file."""
        return self._read(file=path or "/")

    def _read(self, **query: str) -> AsyncIterator[bytes]:
        return read_chunks(self.subresource, {**self.query, **query})


@contextlib.asynccontextmanager
async def opened(
    session: Session, name: str, snapshot: str, target: str, timeout: float
) -> AsyncIterator[Stored]:
    """Without a snapshot's name, the newest backup, or without a target the Machine as it is."""
    if target:
        backups = await backups_for(session, name, target, "")
        backup = await backups.find(session.key(name), snapshot)
        bundle = await backups.bundle_of(backup)
        async with backups.allowed():
            place = backups.subresource_of(backup, "/export")
            yield Stored(f"backup {backup.name}", place, {}, bundle.machine, bundle.disks)
        return
    machine = await session.machine(name)
    async with snapshots.given_or_temporary(session, machine, snapshot, timeout) as source:
        place = await subresource_of(session, machine, "export")
        query = {"snapshot": source.id}
        yield Stored(machine.name, place, query, source.machine_then, source.status.disks)
