"""SQLite holds what was asked for. Reads come from memory, and only show what is committed."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from iri.service import NotFound, Refused, RuntimeFailure
from poollet.base.errors import Fatal
from poollet.base.files import write_file
from poollet.base.tasks import in_thread
from poollet.runtime.model import stored
from poollet.runtime.model.record import Record

IS_MOVING = "it is being migrated"


class Store:
    """The records of all VMs."""

    def __init__(self, path: Path) -> None:
        self.records: dict[str, Record] = {}
        self._by_label: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self._writing = asyncio.Lock()
        self.on_change: Callable[[str], None] = lambda _: None
        path.touch(0o600)
        try:
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._open(path)
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise Fatal(
                f"{path} is damaged ({error}); no guest was touched. Move {path.name}* away and "
                "start again: the machines are then rebuilt from their domains"
            ) from None

    def _open(self, path: Path) -> None:
        run = self._database.execute
        (version,) = run("PRAGMA user_version").fetchone()
        if version > stored.SCHEMA:
            raise Fatal(f"{path} is from a newer poollet (schema {version}): upgrade this one")
        run("PRAGMA journal_mode=WAL")
        run("PRAGMA synchronous=FULL")
        run("PRAGMA secure_delete=ON")
        if 0 < version < stored.SCHEMA:
            write_file(path.with_suffix(f".schema-{version}.db"), self._database.serialize())
        if version < stored.SCHEMA:  # `decode` reads the records of all earlier ones
            run("CREATE TABLE IF NOT EXISTS machines (id TEXT PRIMARY KEY, record BLOB NOT NULL)")
            run(f"PRAGMA user_version={stored.SCHEMA}")
        for machine_id, document in run("SELECT id, record FROM machines ORDER BY rowid"):
            self._remember(machine_id, stored.decode(document))

    def get(self, machine_id: str) -> Record:
        if machine_id not in self.records:
            raise NotFound(f"there is no machine {machine_id[:80]!r}")
        return self.records[machine_id]

    def tenant_of(self, machine_id: str) -> str:
        record = self.records.get(machine_id)
        return record.namespace if record else ""

    def has(self, label: str, value: str) -> bool:
        return (label, value) in self._by_label

    def matching(self, labels: Mapping[str, str]) -> list[Record]:
        if not labels:
            return list(self.records.values())
        by_label = [self._by_label.get(label, set()) for label in labels.items()]
        with_all = set.intersection(*sorted(by_label, key=len))
        return [self.records[machine_id] for machine_id in sorted(with_all)]

    async def commit(self, machine_id: str, decide: Callable[[], Record | None]) -> None:
        """Stores what `decide` gives, or deletes on None. No other write comes between the two."""
        # A caller that gives up must not leave memory behind the disk.
        await asyncio.shield(self._commit(machine_id, decide))

    async def put(self, record: Record) -> None:
        await self.commit(record.id, lambda: record)

    async def update(self, machine_id: str, change: Callable[[Record], Record]) -> None:
        await self.commit(machine_id, lambda: change(self.get(machine_id)))

    async def change(self, machine_id: str, change: Callable[[Record], Record]) -> None:
        """For what a caller asks of the VM. A real change gives the next generation."""

        def next_generation(record: Record) -> Record:
            if record.deleted_at:
                raise Refused("the machine is being deleted")
            if record.migration:
                raise Refused(IS_MOVING)
            changed = change(record)
            if changed == record:
                return record
            return replace(changed, generation=record.generation + 1)

        await self.update(machine_id, next_generation)

    async def _commit(self, machine_id: str, decide: Callable[[], Record | None]) -> None:
        async with self._writing:
            record = decide()
            before = self.records.get(machine_id)
            if record == before:
                return
            await in_thread(self._write, machine_id, record)
            self._remember(machine_id, record)
            asks_the_same = record and before and record.asks_the_same_as(before)
            if not asks_the_same:
                self.on_change(machine_id)

    def _write(self, machine_id: str, record: Record | None) -> None:
        run = self._database.execute
        try:
            if record:
                document = stored.encode(record)
                run("INSERT OR REPLACE INTO machines VALUES (?, ?)", (machine_id, document))
            else:
                run("DELETE FROM machines WHERE id = ?", (machine_id,))
        except sqlite3.Error as error:
            raise RuntimeFailure(f"the state database can't be written: {error}") from None

    def _remember(self, machine_id: str, record: Record | None) -> None:
        if old := self.records.get(machine_id):
            for label in old.labels.items():
                self._by_label[label].remove(machine_id)
                if not self._by_label[label]:
                    del self._by_label[label]
        if record:
            self.records[machine_id] = record
            for label in record.labels.items():
                self._by_label[label].add(machine_id)
        else:
            del self.records[machine_id]
