"""Takes the calls about restores. Each is committed to the record, and the loop does the work."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from iri.keys import MACHINE_NAME, MACHINE_NAMESPACE
from iri.service import Refused
from iri.snapshots import MOST_SNAPSHOTS, RestoreStage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.tasks import in_thread
from poollet.runtime.backups.calls import BackupCalls
from poollet.runtime.jobs import Jobs
from poollet.runtime.model import validation
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Restore, Snapshot
from poollet.runtime.restores import imports
from poollet.runtime.state.store import Store

_MOST_UNDO_SNAPSHOTS = 2  # beyond the usual limit


class RestoreCalls:
    """Opens, commits and cancels a VM's one restore."""

    def __init__(self, store: Store, jobs: Jobs, backups: BackupCalls, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._store = store
        self._jobs = jobs
        self._backups = backups
        self.targets: dict[str, extension.Target] = {}  # by VM; their keys are never stored

    async def open(self, machine_id: str, asked: extension.Restore) -> None:
        def opened(record: Record) -> Record:
            is_open = record.restore and record.restore.id == asked.id
            if is_open or asked.id in dict(record.ended_restores):
                return record
            if record.restore and record.restore.keeps_volumes and not record.open_restore:
                again = replace(_restore_in(asked), is_origin=True, keeps_volumes=True)
                return replace(record, restore=again)
            if record.restore:
                raise Refused("another restore must end first")
            if len(record.snapshots) >= MOST_SNAPSHOTS + _MOST_UNDO_SNAPSHOTS:
                raise Refused("it has too many snapshots to keep its present state: delete one")
            validation.check_snapshot(asked.id, asked.undo.name)
            undo = Snapshot(id=asked.id, name=asked.undo.name, description=asked.undo.description)
            return replace(record, restore=replace(_restore_in(asked), undo=undo), has_layers=True)

        await self._store.change(machine_id, opened)
        self.keep_target(machine_id, asked)

    async def commit(self, machine_id: str, restore_id: str) -> None:
        def committed(record: Record) -> Record:
            restore = record.restore
            if not (restore and restore.id == restore_id and restore.is_staged):
                return record
            return replace(record, restore=replace(restore, is_committed=True))

        await self._store.change(machine_id, committed)

    async def cancel(self, machine_id: str, restore_id: str, why: str) -> None:
        def cancelled(record: Record) -> Record:
            restore = record.restore
            is_committed = restore and restore.id == restore_id and restore.is_committed
            return record if is_committed else record.with_restore_ended(restore_id, why)

        await self._store.change(machine_id, cancelled)
        if not self._store.get(machine_id).restore:
            self.targets.pop(machine_id, None)

    async def for_new_vm(
        self, labels: Mapping[str, str], asked: extension.Restore, *, takes_over: bool
    ) -> tuple[str, Callable[[Record], Record]]:
        """Its ID, and what its record lacks. Only a Machine of the same name gets a backup's ID."""
        restore = replace(_restore_in(asked), is_origin=True, needs_own_tpm=not asked.keeps_tpm)
        machine_id = str(uuid.uuid4())
        identity = imports.Identity()
        if asked.is_import:
            identity = await in_thread(
                imports.identity_of, self._state_dir, asked.snapshot_id, labels
            )
            restore = replace(restore, is_import=True, needs_own_tpm=False)
        elif asked.HasField("target"):
            with self._backups.archive(asked.target, labels.get(MACHINE_NAMESPACE, "")) as archive:
                manifest = await archive.manifest(asked.snapshot_id)
            if takes_over or manifest.machine_name == labels.get(MACHINE_NAME):
                machine_id = manifest.machine_id
                identity = imports.Identity(manifest.macs, manifest.smbios_uuid)
                restore = replace(restore, needs_own_tpm=False)
        validation.check_identity(identity.macs, identity.smbios_uuid)
        return machine_id, lambda new: replace(
            new,
            restore=replace(
                restore, source_namespace=asked.source_namespace, keeps_volumes=takes_over
            ),
            must_blocklist=takes_over,
            has_layers=not asked.is_import,
            macs=identity.macs,
            smbios_uuid=identity.smbios_uuid,
        )

    def keep_target(self, machine_id: str, asked: extension.Restore) -> None:
        restore = self._store.get(machine_id).restore
        if asked.HasField("target") and restore and restore.id == asked.id:
            self.targets[machine_id] = asked.target
            self._jobs.wake(machine_id)

    def add_details(self, record: Record, details: extension.Details) -> None:
        details.ended_restores.update(record.ended_restores)
        if restore := record.open_restore:
            is_fetching = restore.stage is RestoreStage.FETCHING
            lacks_keys = restore.is_from_backup and is_fetching and record.id not in self.targets
            reported = extension.OpenRestore(
                id=restore.id, stage=restore.stage, lacks_keys=lacks_keys
            )
            details.restore.CopyFrom(reported)


def _restore_in(asked: extension.Restore) -> Restore:
    validation.check_id(asked.id, "a restore")
    validation.check_id(asked.snapshot_id, "a snapshot")
    return Restore(
        id=asked.id, snapshot_id=asked.snapshot_id, is_from_backup=asked.HasField("target")
    )
