"""Takes the calls about snapshots. Each is committed, and the loop does the work."""

import contextlib
import time
from collections.abc import Mapping

from msgspec.structs import replace

from iri.service import NoCapacity, RuntimeFailure
from iri.snapshots import MOST_SNAPSHOTS, SnapshotStage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.files import remove_dir
from poollet.base.tasks import in_thread
from poollet.runtime.model import validation
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.store import Store


class SnapshotCalls:
    """Asks for snapshots, lists them, and ends those that have expired."""

    def __init__(self, options: RuntimeOptions, store: Store) -> None:
        self._options = options
        self._store = store

    async def recover(self) -> None:
        """At the start. No upload or export has outlived the last process."""
        await in_thread(remove_dir, self._options.outgoing_dir)

    async def take(self, machine_id: str, asked: extension.SnapshotRef) -> None:
        validation.check_snapshot(asked.id, asked.name)

        def wanted(record: Record) -> Record:
            if asked.id in record.snapshots:
                return record
            if len(record.snapshots) >= MOST_SNAPSHOTS:
                raise NoCapacity(f"a Machine has at most {MOST_SNAPSHOTS} snapshots: delete one")
            record = record.with_snapshot(
                Snapshot(id=asked.id, name=asked.name, description=asked.description)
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

    async def expire(self, record: Record) -> None:
        for each in record.snapshots.values():
            if 0 < each.expires_at < time.time_ns() // 1000:
                with contextlib.suppress(RuntimeFailure):  # it is tried again with the next round
                    await self.delete(record.id, each.id, each.name)

    def reports(
        self, machine_id: str, uploads: Mapping[str, extension.Upload]
    ) -> list[extension.Snapshot]:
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
                upload=uploads.get(each.id),
                expires_at=each.expires_at,
            )
            for record in records
            for each in record.snapshots.values()
        ]
