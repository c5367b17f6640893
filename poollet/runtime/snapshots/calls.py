"""Takes the calls about snapshots and restores. Each is committed, and the loop does the work."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from iri.keys import MACHINE_NAME, MACHINE_NAMESPACE
from iri.service import NoRoom, Refused
from iri.snapshots import MOST_SNAPSHOTS, SnapshotStage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.files import remove_dir
from poollet.base.tasks import in_thread, to_its_end
from poollet.runtime.model import validation
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Restore, Snapshot
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots.jobs import Jobs
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store

if TYPE_CHECKING:
    from poollet.runtime.snapshots.archive import Archive
    from poollet.runtime.snapshots.uploads import Uploads


class SnapshotCalls:
    def __init__(self, options: RuntimeOptions, store: Store, feed: Feed, jobs: Jobs) -> None:
        self._options = options
        self._store = store
        self._feed = feed
        self._jobs = jobs
        self._uploads: Uploads | None = None
        self._initializing = asyncio.Lock()

    async def recover(self) -> None:
        """At the start. No upload or export has outlived the last process."""
        await in_thread(remove_dir, self._options.outgoing_dir)

    async def take(self, machine_id: str, snapshot_id: str, name: str, description: str) -> None:
        validation.check_snapshot(snapshot_id, name)

        def wanted(record: Record) -> Record:
            if snapshot_id in record.snapshots:
                return record
            if len(record.snapshots) >= MOST_SNAPSHOTS:
                raise NoRoom(f"a Machine has at most {MOST_SNAPSHOTS} snapshots: delete one")
            record = record.with_snapshot(
                Snapshot(id=snapshot_id, name=name, description=description)
            )
            return replace(record, has_layers=True)

        await self._store.change(machine_id, wanted)

    async def delete(self, machine_id: str, snapshot_id: str, name: str) -> None:
        """One that is not known may still have parts in Ceph, from a host that was lost."""
        validation.check_snapshot(snapshot_id, name)

        def unwanted(record: Record) -> Record:
            snapshot = record.snapshots.get(snapshot_id, Snapshot(id=snapshot_id, name=name))
            return record.with_snapshot(replace(snapshot, stage=SnapshotStage.UNWANTED))

        await self._store.change(machine_id, unwanted)

    def reports(self, machine_id: str) -> list[extension.Snapshot]:
        """Without an ID, those of all VMs."""
        records = [self._store.get(machine_id)] if machine_id else self._store.records.values()
        return [
            extension.Snapshot(
                machine_id=record.id,
                description=each.description,
                id=each.id,
                name=each.name,
                stage=each.stage,
                taken_at=each.taken_at,
                consistency=each.consistency,
                message=each.message,
                disk_sizes={disk.name: disk.size for disk in each.disks},
                upload=self._uploads.report(each.id) if self._uploads else None,
            )
            for record in records
            for each in record.snapshots.values()
        ]

    async def restore(self, machine_id: str, asked: extension.Restore) -> None:
        def restoring(record: Record) -> Record:
            present = record.restore
            if present and present.requested_at == asked.requested_at:
                return record
            if present and (present.has_begun or present.is_origin):
                raise Refused("a restore has begun, and must end first")
            if asked.requested_at <= record.restored.requested_at:
                return replace(record, restore=None)
            return replace(record, restore=restore_in(asked), has_layers=True)

        self.keep_target(machine_id, asked)
        await self._store.change(machine_id, restoring)

    def keep_target(self, machine_id: str, asked: extension.Restore) -> None:
        if asked.HasField("target") and machine_id in self._store.records:
            self._jobs.give_target(machine_id, asked.target)

    def add_details(self, record: Record, details: extension.Details) -> None:
        details.restored_for = record.restored.requested_at
        details.restore_problem = record.restored.problem
        if restore := record.restore:
            details.restoring_for = restore.requested_at
            needs_keys = restore.is_from_backup and not restore.has_begun
            details.restore_lacks_keys = needs_keys and record.id not in self._jobs.targets

    def operations(self, record: Record) -> list[extension.Operation]:
        if not (record.restore and record.restore.is_from_backup):
            return []
        tally = self._jobs.tally_of(record.id)
        fetch = extension.Operation(
            id=record.restore.snapshot_id,
            kind="fetch",
            subject="its backup",
            bytes_done=tally.bytes_done,
            bytes_total=tally.bytes_total,
        )
        return [fetch]

    def export(self, request: extension.ExportDiskRequest) -> AsyncIterator[bytes]:
        from poollet.runtime.snapshots.export import export

        record = self._store.get(request.machine_id)
        snapshot = ready_snapshot(record, request.snapshot_id)
        return export(self._options, record, snapshot, request.volume, request.suffix)

    async def identity_for(
        self, labels: Mapping[str, str], asked: extension.Restore
    ) -> tuple[str, dict[str, str]]:
        """A new VM's ID and MACs. Only a Machine of the same name gets those in a backup."""
        if asked.HasField("target"):
            with self.archive(asked.target, labels.get(MACHINE_NAMESPACE, "")) as archive:
                manifest = await archive.manifest(asked.snapshot_id)
            if manifest.machine_name == labels.get(MACHINE_NAME):
                return manifest.machine_id, manifest.macs
        return str(uuid.uuid4()), {}

    async def open_target(self, target: extension.Target, *, may_initialize: bool) -> str:
        from poollet.restic.repository import open_repository

        async with self._initializing if may_initialize else contextlib.nullcontext():
            folder = self._options.private_dir
            return await to_its_end(open_repository(folder, target, may_initialize=may_initialize))

    @contextlib.contextmanager
    def archive(self, target: extension.Target, namespace: str) -> Iterator["Archive"]:
        from poollet.restic.repository import Repository
        from poollet.runtime.snapshots.archive import Archive, as_refusal

        with as_refusal():
            yield Archive(Repository(self._options.private_dir, target), namespace)

    @property
    def uploads(self) -> "Uploads":
        from poollet.runtime.snapshots.uploads import Uploads

        self._uploads = self._uploads or Uploads(self._options, self._store, self._feed, self._jobs)
        return self._uploads


def restore_in(asked: extension.Restore) -> Restore:
    validation.check_id(asked.snapshot_id, "a snapshot")
    return Restore(
        requested_at=asked.requested_at,
        snapshot_id=asked.snapshot_id,
        is_from_backup=asked.HasField("target"),
    )


def namespace_of(record: Record) -> str:
    return record.labels.get(MACHINE_NAMESPACE, "")


def ready_snapshot(record: Record, snapshot_id: str) -> Snapshot:
    snapshot = record.snapshots.get(snapshot_id)
    if not snapshot or snapshot.stage is not SnapshotStage.READY:
        raise Refused("this host has no such snapshot that is ready")
    return snapshot
