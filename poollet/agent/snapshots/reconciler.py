"""A MachineSnapshot's path through the agent of its pool."""

import contextlib

import msgspec
import prometheus_client as prometheus
from msgspec.structs import replace

from iri.keys import MACHINE_UID
from iri.ownership import is_moving
from iri.service import NoCapacity, NotFound, Refused, RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.runtime_watch import follow_changes
from poollet.agent.snapshots.lost import report_lost
from poollet.agent.snapshots.status import (
    Description,
    as_reported,
    description_in,
    record_of,
    with_upload,
)
from poollet.agent.targets import Targets
from poollet.api.compute import Machine
from poollet.api.meta import Key
from poollet.api.reasons import SnapshotReason
from poollet.api.snapshots import SCHEDULE, SNAPSHOT_POOL_FIELD, BackupSpec, MachineSnapshot, State
from poollet.base.errors import Stale, Waiting
from poollet.base.tasks import together
from poollet.base.work_queue import WorkQueue
from poollet.kube.bundle import bundle_of
from poollet.kube.client import Kube, Scope
from poollet.kube.errors import Denied
from poollet.kube.informer import Change, watching
from poollet.kube.kinds import is_kind_going, is_namespace_going, until_readable
from poollet.kube.writes import write_status

FAILING = prometheus.Gauge("poollet_failing_backups", "Snapshots whose backup fails.")

# In seconds.
_LOOK_AGAIN = 2.0
_LOOK_AGAIN_AFTER_FAILURE = 10.0
_LOOK_FOR_LOST = 30.0


class _NotNow(Exception):
    """The snapshot's VM is not at rest on this host. Its text says why."""


class SnapshotReconciler:
    """Has the runtime take, back up and delete this pool's MachineSnapshots."""

    def __init__(self, kube: Kube, runtime: RuntimeService, pool_name: str) -> None:
        self._kube = kube
        self._runtime = runtime
        self._pool_name = pool_name
        self._seen_leaving: dict[Key, MachineSnapshot] = {}
        self._targets = Targets(kube, runtime.open_target, pool_name)
        self._lost = WorkQueue("lost-snapshots", self._look_for_lost)
        self.queue = WorkQueue("snapshot", self._reconcile, 4, lambda key: key.namespace)

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await until_readable(self._kube, MachineSnapshot)
        here = Scope(fields=f"{SNAPSHOT_POOL_FIELD}={self._pool_name}")
        async with watching(self._kube, MachineSnapshot, self._changed, here) as self._snapshots:
            FAILING.set_function(self._count_failing)
            changed = follow_changes(self._runtime, self._runtime_changed)
            await together(self.queue.run(), self._lost.run(), changed)

    async def _look_for_lost(self, pool_name: str) -> float:
        known = [*self._snapshots.objects.values(), *self._seen_leaving.values()]
        await report_lost(self._kube, self._runtime, pool_name, known)
        return _LOOK_FOR_LOST

    async def _reconcile(self, key: Key) -> float | None:
        if gone := self._seen_leaving.get(key):
            await self._settle_leaving(gone)
            del self._seen_leaving[key]
        snapshot = self._snapshots.get(key)
        if not snapshot or snapshot.status.state == State.DELETED:
            return None
        try:
            if snapshot.deleting:
                return await self._delete(snapshot)
            return await self._follow(snapshot)
        except _NotNow as why:
            if snapshot.is_pending:
                await self._set_condition(snapshot, State.PENDING, SnapshotReason.WAITING, str(why))
            return _LOOK_AGAIN if snapshot.is_pending or snapshot.deleting else 5 * _LOOK_AGAIN

    async def _follow(self, snapshot: MachineSnapshot) -> float | None:
        if snapshot.status.state == State.FAILED:
            return None
        vm_id = await self._vm_of(snapshot)
        try:
            reported = await self._report_of(vm_id, snapshot)
            if not reported and snapshot.is_pending and snapshot.id == snapshot.uid:
                await self._take(vm_id, snapshot)
                return _LOOK_AGAIN
        except (NoCapacity, Unsupported) as refusal:
            await self._set_condition(
                snapshot, State.FAILED, SnapshotReason.NOT_TAKEN, str(refusal)
            )
            return None
        except Refused as refusal:
            raise _NotNow(str(refusal)) from None
        if not reported:
            await self._own_machine(snapshot)
            message = f"its Machine's VM in pool {self._pool_name} does not have it"
            await self._set_condition(snapshot, State.LOST, SnapshotReason.LOST, message)
            return None

        status = as_reported(snapshot.status, reported)
        if not status.machine:  # its object was made again
            then = description_in(reported).machine or record_of(await self._own_machine(snapshot))
            status = replace(status, machine=then)
        snapshot = await write_status(self._kube, snapshot, status)
        if snapshot.is_ready and snapshot.spec.backup and not snapshot.is_backed_up:
            return await self._back_up(vm_id, snapshot, snapshot.spec.backup, reported)
        return None

    async def _take(self, vm_id: str, snapshot: MachineSnapshot) -> None:
        machine = await self._own_machine(snapshot)
        status = snapshot.status.in_state(
            State.PENDING, SnapshotReason.WAITING, "it is being taken"
        )
        # First, so that no snapshot is ever Ready without it.
        kept = Description(record_of(machine), snapshot.metadata.annotations.get(SCHEDULE, ""))
        await write_status(self._kube, snapshot, replace(status, machine=kept.machine))
        description = msgspec.json.encode(kept).decode()
        ref = extension.SnapshotRef(id=snapshot.id, name=str(snapshot.key), description=description)
        await self._runtime.update_vm(vm_id, extension.Update(take_snapshot=ref))

    async def _back_up(
        self,
        vm_id: str,
        snapshot: MachineSnapshot,
        backup: BackupSpec,
        reported: extension.Snapshot,
    ) -> float | None:
        upload = reported.upload
        if not reported.HasField("upload") or upload.problem:  # the target may have new keys
            try:
                await self._start_upload(vm_id, snapshot, backup)
            except (Refused, Denied) as refusal:
                upload = extension.Upload(problem=str(refusal))
            except Waiting:  # for the host that makes the repository
                upload = extension.Upload()
        await write_status(self._kube, snapshot, with_upload(snapshot.status, upload))
        return _LOOK_AGAIN_AFTER_FAILURE if upload.problem else _LOOK_AGAIN

    async def _start_upload(
        self, vm_id: str, snapshot: MachineSnapshot, backup: BackupSpec
    ) -> None:
        namespace = snapshot.key.namespace
        bundle = await bundle_of(self._kube.get, snapshot.machine_then, snapshot.status.disks)
        job = extension.BackupJob(
            snapshot_id=snapshot.id,
            target=await self._targets.find(backup.target_ref.name, namespace, for_backup=True),
            description=msgspec.json.encode(bundle),
            series=backup.series,
            keep=backup.keep,
        )
        await self._runtime.update_vm(vm_id, extension.Update(back_up=job))

    async def _delete(self, snapshot: MachineSnapshot) -> float | None:
        """The controller removes the finalizer, once this has said that it is Deleted."""
        if await is_kind_going(self._kube, MachineSnapshot):
            state = State(snapshot.status.state or State.PENDING)
            await self._set_condition(
                snapshot, state, SnapshotReason.KIND_DELETED, "its data stays"
            )
            return None
        if not snapshot.status.machine and snapshot.id == snapshot.uid:  # it was never asked for
            await self._set_condition(snapshot, State.DELETED, SnapshotReason.DELETING, "")
            return None

        vm_id = await self._vm_of(snapshot)
        if snapshot.status.state != State.DELETING:
            live = await self._kube.get(MachineSnapshot, snapshot.key)
            if not (live and live.uid == snapshot.uid and live.deleting):
                raise Stale("its deletion is not confirmed")
            await self._remove(vm_id, snapshot)
            await self._set_condition(snapshot, State.DELETING, SnapshotReason.DELETING, "")
            return _LOOK_AGAIN
        with contextlib.suppress(Unsupported):
            if await self._report_of(vm_id, snapshot):
                return _LOOK_AGAIN
        await self._set_condition(snapshot, State.DELETED, SnapshotReason.DELETING, "")
        return None

    async def _settle_leaving(self, snapshot: MachineSnapshot) -> None:
        """It has left our watch: for another pool, or because someone removed its finalizer."""
        live = await self._kube.get(MachineSnapshot, snapshot.key)
        if (live and live.uid == snapshot.uid) or await is_kind_going(self._kube, MachineSnapshot):
            return
        with contextlib.suppress(_NotNow):
            await self._remove(await self._vm_of(snapshot), snapshot)

    async def _remove(self, vm_id: str, snapshot: MachineSnapshot) -> None:
        await self._own_machine(snapshot)  # an orphan keeps its snapshots
        if await is_namespace_going(self._kube, snapshot.key.namespace):
            raise _NotNow("it goes to the trash with its Machine")
        try:
            ref = extension.SnapshotRef(id=snapshot.id, name=str(snapshot.key))
            await self._runtime.update_vm(vm_id, extension.Update(delete_snapshot=ref))
        except Unsupported:
            return
        except Refused as refusal:
            raise _NotNow(str(refusal)) from None

    async def _vm_of(self, snapshot: MachineSnapshot) -> str:
        vms = await self._runtime.list_machines(labels={MACHINE_UID: snapshot.status.machine_uid})
        if len(vms) != 1:
            raise _NotNow(
                "its Machine has more than one VM" if vms else "its Machine has no VM yet"
            )
        if await is_moving(self._runtime, vms[0]):
            raise _NotNow("its Machine is being migrated")
        return vms[0].metadata.id

    async def _report_of(self, vm_id: str, snapshot: MachineSnapshot) -> extension.Snapshot | None:
        try:
            listed = await self._runtime.list_snapshots(vm_id)
        except NotFound:
            raise Stale("the VM is gone") from None
        return next((each for each in listed if each.id == snapshot.id), None)

    async def _own_machine(self, snapshot: MachineSnapshot) -> Machine:
        """From the API itself."""
        machine = await self._kube.get(Machine, snapshot.machine_key)
        if not machine or machine.uid != snapshot.status.machine_uid or machine.deleting:
            raise _NotNow("its Machine is being deleted")
        if machine.pool != self._pool_name or machine.is_being_handed_away:
            raise _NotNow("its Machine goes to another pool")
        return machine

    async def _set_condition(
        self, snapshot: MachineSnapshot, state: State, reason: SnapshotReason, message: str
    ) -> None:
        await write_status(self._kube, snapshot, snapshot.status.in_state(state, reason, message))

    def _changed(self, change: Change[MachineSnapshot]) -> None:
        snapshot = change.subject
        is_spared = snapshot.outlives_its_kind
        if change.what == "deleted" and snapshot.status.state != State.DELETED and not is_spared:
            self._seen_leaving[snapshot.key] = snapshot
        if change.what == "missing":
            self._lost.enqueue(self._pool_name)
        self.queue.enqueue(snapshot.key)

    def _runtime_changed(self, change: extension.Change) -> None:
        if change.snapshot:
            key = Key.parse(change.snapshot)
            self.queue.enqueue(key)
            snapshot = self._snapshots.get(key)
            if not snapshot or snapshot.deleting:
                self._lost.enqueue(self._pool_name)
        elif not change.WhichOneof("subject"):
            self._lost.enqueue(self._pool_name)
            for key in self._snapshots.objects:
                self.queue.enqueue(key)

    def _count_failing(self) -> int:
        return sum(bool(each.backup_problem) for each in list(self._snapshots.objects.values()))
