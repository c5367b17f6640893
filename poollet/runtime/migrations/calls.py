"""Takes the calls about migrations, and keeps their sessions."""

import asyncio
import functools
import time
from typing import TYPE_CHECKING

from iri.migrations import Outcome, Stage
from iri.service import Invalid, NotFound, Refused, RuntimeFailure
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.base.files import remove_dir
from poollet.base.options import Endpoint
from poollet.base.tasks import in_thread
from poollet.runtime.jobs import Jobs
from poollet.runtime.migrations.parts import Parts
from poollet.runtime.model.migration import Migration
from poollet.runtime.model.ownership import is_orphaned
from poollet.runtime.model.record import Record

if TYPE_CHECKING:
    from poollet.runtime.migrations.link import Pace
    from poollet.runtime.migrations.session import Session
    from poollet.runtime.migrations.transport import Listener

_REMEMBERED = 100  # sessions that are over, so that the agent can ask how they went


class MigrationCalls:
    """This host's part in all migrations."""

    def __init__(self, parts: Parts, jobs: Jobs) -> None:
        self._parts = parts
        self._sessions: dict[str, Session] = {}
        self._jobs = jobs
        self._starting = asyncio.Lock()

    async def recover(self) -> None:
        """At the start. No session has outlived the last process."""
        for record in list(self._parts.store.records.values()):
            if record.migration:
                await self._parts.change_migration(
                    record.id, record.migration.id, Migration.interrupted
                )
        await in_thread(remove_dir, self._parts.options.state_dir / "moves")

    async def offer(self, ref: extension.MigrationRef, *, cold: bool, dry_run: bool) -> None:
        from poollet.runtime.migrations.sender import Sender

        def offered(record: Record) -> Record:
            if record.deleted_at:
                raise Refused("its VM is being deleted")
            if is_orphaned(record.ownership):
                raise Refused("its VM is an orphan")
            if record.restore:
                raise Refused("it is being restored")
            if record.migration and record.migration.stage in (
                Stage.ARRIVED,
                Stage.KEPT,
                Stage.STAYING,
            ):
                raise RuntimeFailure("its last migration is still ending")
            if record.migration:
                raise Refused(f"its VM is still held by migration {record.migration.name}")
            migration = Migration(id=ref.id, name=ref.name, is_arriving=False, stage=Stage.OFFERED)
            return record.with_migration(migration, time.time_ns())

        async def start() -> None:
            async with self._starting:
                if ref.id not in self._sessions:
                    sender = Sender(self._parts, self._pace, ref, cold=cold, dry_run=dry_run)
                    await self._parts.store.update(ref.machine_id, offered)
                    self._run(sender)

        self._parts.inventory.host()
        await asyncio.shield(start())  # a caller that gives up must leave none without a session

    async def expect(
        self, ref: extension.MigrationRef, certificate: str, expected: extension.Expected
    ) -> None:
        from poollet.runtime.migrations.receiver import Receiver

        self._parts.inventory.host()
        async with self._starting:
            if ref.id in self._sessions:
                return
            receiver = Receiver(self._parts, self._pace, ref, self._listener, expected)
            try:
                await receiver.listen_for(certificate)
            except Transient as error:
                raise Refused(str(error)) from None
            self._run(receiver)

    def send(self, migration_id: str, target: Endpoint, certificate: str) -> None:
        from poollet.runtime.migrations.sender import Sender

        sender = self._sessions.get(migration_id)
        if not isinstance(sender, Sender):
            raise NotFound("no VM is offered for that migration")
        sender.send_to(target, certificate)

    async def conclude(self, migration_id: str, reported: str) -> None:
        if reported not in list(Outcome):
            raise Invalid("that is no outcome")
        outcome = Outcome(reported)
        session = self._sessions.get(migration_id)
        if session and not session.is_over:
            session.hear(outcome)
        elif record := self._record_with(migration_id):
            await self._parts.change_migration(
                record.id, migration_id, lambda now: now.concluded(outcome)
            )

    def reports(self, migration_id: str) -> list[extension.Migration]:
        self._parts.inventory.host()  # until libvirt was seen once, a lost database looks empty
        if migration_id:
            return list(filter(None, [self._report(migration_id)]))
        stored = [
            each.migration.id for each in self._parts.store.records.values() if each.migration
        ]
        talking = [each.id for each in self._sessions.values() if not each.is_over]
        return list(filter(None, map(self._report, dict.fromkeys([*stored, *talking]))))

    def add_details(self, record: Record, details: extension.Details) -> None:
        if record.migration and (report := self._report(record.migration.id)):
            details.jobs.add(
                id=report.ref.id,
                kind="migration",
                subject=report.ref.name,
                bytes_done=report.bytes_done,
                bytes_total=report.bytes_total,
            )

    def _report(self, migration_id: str) -> extension.Migration | None:
        report = extension.Migration()
        session = self._sessions.get(migration_id)
        record = self._record_with(migration_id)
        if session:
            report.CopyFrom(session.report)
        if record and record.migration and record.migration.id == migration_id:
            report.ref.MergeFrom(
                extension.MigrationRef(
                    id=migration_id, name=record.migration.name, machine_id=record.id
                )
            )
            report.stage = _reported(record.migration)
        elif record:
            report.stage = Stage.KEPT
        elif not session:
            return None
        elif session.DIRECTION == "in":
            report.stage = Stage.ABSENT if session.is_over else Stage.EXPECTED
        elif not session.is_over:
            report.stage = Stage.STAYING
        else:
            is_here = session.machine_id in self._parts.store.records
            report.stage = Stage.STAYED if is_here else Stage.GONE
        return report

    def _record_with(self, migration_id: str) -> Record | None:
        for record in self._parts.store.records.values():
            if record.arrived_by == migration_id or (
                record.migration and record.migration.id == migration_id
            ):
                return record
        return None

    def _run(self, session: "Session") -> None:
        over = [each for each in self._sessions.values() if each.is_over]
        for oldest in over[:-_REMEMBERED]:
            del self._sessions[oldest.id]
        self._sessions[session.id] = session
        self._jobs.start("migration", session.id, lambda _: session.run())

    @functools.cached_property
    def _pace(self) -> "Pace":
        from poollet.runtime.migrations.link import Pace

        return Pace(self._parts.options.migration_bandwidth)

    @functools.cached_property
    def _listener(self) -> "Listener":
        from poollet.runtime.migrations.transport import Listener

        return Listener(self._parts.options.migration_address)


def _reported(migration: Migration) -> Stage:
    """A copy counts as gone only once it is."""
    return Stage.LEFT if migration.stage is Stage.GONE else migration.stage
