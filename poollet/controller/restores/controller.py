"""Leads each MachineRestore through its phases. Its host does the work, and reports a stage.

| phase | until | a failure |
|---|---|---|
| Pending | the host has found the source | has changed nothing |
| Preparing | the Machine has its old class and volumes | takes those edits back |
| Fetching | the host has all at hand | the same |
| Restoring | the host has replaced the disks | is retried, while Machine and host are there |
"""

import time

import structlog
from msgspec.structs import replace

from iri.snapshots import RestoreStage
from poollet.api.compute import Machine, MachinePool
from poollet.api.operations.migrations import MachineMigration
from poollet.api.operations.operation import FAILED, SUCCEEDED
from poollet.api.operations.resizes import RESIZE
from poollet.api.operations.restores import (
    FETCHING,
    PREPARING,
    RESTORE_FINALIZER,
    RESTORING,
    MachineRestore,
    RestoreStatus,
)
from poollet.api.reasons import MachineReason, RestoreReason
from poollet.api.snapshots import TEMPORARY, MachineSnapshot
from poollet.base.errors import Lasting, Waiting, describe
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.host_reports import HostReports
from poollet.controller.framework.indexes import open_by_machine
from poollet.controller.framework.liveness import Liveness, PoolState
from poollet.controller.framework.operations import LEFT_FOR_LONG, History, updated
from poollet.controller.restores import machine_edits, recovery
from poollet.kube.errors import Denied, Rejected
from poollet.kube.writes import set_finalizer, write_status

log = structlog.get_logger()

# In seconds.
_FOR_A_NEW_MACHINE = 60.0
_FOR_THE_HOST_TO_BEGIN = 300.0
_FOR_ITS_COMMAND = 600.0  # to read how it has ended
_LOOK_AGAIN = 1.0


class Restores:
    """Only this lets a host pass the point of no return."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._history = History()
        self._liveness = cluster.shared(Liveness)
        self._hosts = cluster.shared(HostReports)
        self._since: dict[str, dict[str, float]] = {}  # by UID, and by what it waits for
        self._pools = cluster.watch(MachinePool)
        self._snapshots = cluster.watch(MachineSnapshot)
        self._migrations = cluster.index(MachineMigration, open_by_machine)
        self._open = cluster.index(MachineRestore, open_by_machine)
        cluster.watch(MachineRestore, self._history.saw)
        cluster.for_kind(MachineRestore, "restore", self._reconcile).watches(
            Machine, lambda machine: self._open.keys(machine.key)
        )

    async def _reconcile(self, restore: MachineRestore) -> float | None:
        if restore.is_over:
            self._since.pop(restore.uid, None)
            return await self._clean_up(restore)
        is_outdated = self._history.is_outdated(restore)
        if not restore.deleting:
            restore = await set_finalizer(self._kube, restore, RESTORE_FINALIZER, held=True)
        machine = await self._machine_of(restore)
        if machine and not restore.status.machine_uid and not restore.deleting:
            restore = await self._own(restore, machine)
        status = restore.status
        if machine:
            is_due = not restore.spec.recover or recovery.is_under_way(restore, machine)
            pool = machine.pool if is_due else status.pool
            status = replace(status, machine_uid=machine.uid, pool=pool)
        if status.phase != RESTORING and (restore.deleting or is_outdated):
            why = "it was cancelled" if restore.deleting else LEFT_FOR_LONG
            status = replace(status, cancelled=status.cancelled or why)
        try:
            status = await self._advance(replace(restore, status=status), machine)
        except Waiting as why:
            status = status.in_phase(status.phase or "Pending", RestoreReason.WAITING, str(why))
        except (Lasting, Denied, Rejected) as why:
            if status.cancelled or status.phase == RESTORING:
                raise
            status = replace(status, cancelled=describe(why))
        await write_status(self._kube, restore, updated(status))
        return _LOOK_AGAIN

    async def _advance(self, restore: MachineRestore, machine: Machine | None) -> RestoreStatus:
        status = restore.status
        if status.host.stage == RestoreStage.SUCCEEDED:
            return await self._succeed(restore, machine)
        if status.host.stage == RestoreStage.FAILED:
            return await self._fail(restore, machine, status.host.problem)
        if not (machine and machine.pool):
            return await self._without_host(restore, machine)
        state = await self._liveness.state_of(machine.pool)
        if restore.spec.recover and not status.pool:
            if status.cancelled:
                return await self._fail(restore, machine, status.cancelled)
            self._require_turn(restore)
            await recovery.begin(self._kube, restore, machine, state)
        if state is not PoolState.ALIVE:
            return await self._with_silent_host(restore, machine, state)
        if status.cancelled and not status.host.stage and self._is_ignored(restore):
            return await self._fail(restore, machine, status.cancelled)
        if status.cancelled or status.phase == RESTORING:
            return status  # until the host has said how it ended
        self._require_turn(restore)

        if status.host.stage in ("", RestoreStage.PLANNED):
            self._require_progress(restore, machine)
        if not status.host.stage:
            return _under_way(status, "Pending", f"pool {machine.pool} looks for that state")
        if status.phase in ("", "Pending"):
            await self._require_no_other_copy(restore)
            status = await machine_edits.planned(self._kube, restore, machine)
            return _under_way(status, PREPARING, "it gets that state's class and volumes")
        if status.phase == PREPARING:
            await machine_edits.apply(self._kube, restore, machine)
        elif status.host.stage == RestoreStage.STAGED and _is_settled(machine):
            return _under_way(status, RESTORING, "it gets that state's disks")
        total = status.host.bytes_total
        percent = f": {round(status.host.bytes_done * 100 / total)}%" if total else ""
        return _under_way(status, FETCHING, f"fetching the state that it is restored to{percent}")

    async def _without_host(
        self, restore: MachineRestore, machine: Machine | None
    ) -> RestoreStatus:
        status = restore.status
        is_awaited = restore.spec.new_machine and bool(machine or not status.machine_uid)
        if status.cancelled or not is_awaited:
            gone = (
                "its Machine has no VM" if machine else f"there is no Machine {restore.machine_key}"
            )
            if status.machine_uid and not machine:
                gone = "its Machine was deleted"
            if status.phase == RESTORING:
                gone += ". If that is undeleted, the restore may be finished"
            return await self._fail(restore, machine, status.cancelled or gone)
        self._require_progress(restore, machine)
        raise Waiting(f"waiting for its Machine{' to get a pool' if machine else ''}")

    async def _with_silent_host(
        self, restore: MachineRestore, machine: Machine, state: PoolState
    ) -> RestoreStatus:
        """After a restore of etcd, only the host knows whether there is anything to undo."""
        status = restore.status
        cause = "is off: " if state.is_off else "is silent: bring its host back. Or fence it, and "
        message = f"pool {machine.pool} {cause}`poollet recover {machine.name}` uses its backup"
        has_edits = status.added_volumes or status.previous_class or restore.spec.new_machine
        if status.phase == RESTORING:
            is_given_up = state.is_off and restore.deleting
        else:
            is_given_up = state.is_off or not has_edits
        if is_given_up:
            return await self._fail(restore, machine, status.cancelled or message)
        return status.in_phase(status.phase or "Pending", RestoreReason.HOST_SILENT, message)

    def _require_turn(self, restore: MachineRestore) -> None:
        """Of two restores, the one that is further goes on, and else the older."""
        first = min(
            (each for each in self._open[restore.machine_key] if not each.status.cancelled),
            key=lambda each: (each.status.phase in ("", "Pending"), each.made_at, each.name),
            default=restore,
        )
        if first.uid != restore.uid:
            raise Lasting(f"{first} is under way")
        if restore.status.host.stage in ("", RestoreStage.PLANNED):
            for migration in self._migrations[restore.machine_key]:
                if migration.is_under_way:
                    self._since.pop(restore.uid, None)
                    raise Waiting(f"it waits for {migration}")

    def _require_progress(self, restore: MachineRestore, machine: Machine | None) -> None:
        """What does not begin soon is refused, since later it would come as a surprise."""
        snapshot = self._source_of(restore)
        lacks_secret = machine and machine.ready.reason == MachineReason.IGNITION_NOT_READY
        if machine and not (lacks_secret and restore.spec.new_machine):
            if self._is_ignored(restore):
                reported = (each.message for each in machine.status.conditions)
                raise Lasting(next(filter(None, reported), "its host has not begun"))
        elif snapshot and snapshot.is_pending:
            if self._waited(restore, "snapshot") > _FOR_THE_HOST_TO_BEGIN:
                raise Lasting(f"{snapshot} was not taken")
        elif self._waited(restore, "machine") > _FOR_A_NEW_MACHINE:
            raise Lasting(machine.ready.message if machine else "its Machine has not come")

    def _source_of(self, restore: MachineRestore) -> MachineSnapshot | None:
        snapshot = self._snapshots.get(restore.snapshot_key)
        return snapshot if snapshot and restore.may_read(snapshot) else None

    def _is_ignored(self, restore: MachineRestore) -> bool:
        """As by IronCore's agent."""
        return self._waited(restore, "host") > _FOR_THE_HOST_TO_BEGIN

    def _waited(self, restore: MachineRestore, what: str) -> float:
        return time.monotonic() - self._waiting_since(restore, what)

    def _waiting_since(self, restore: MachineRestore, what: str) -> float:
        return self._since.setdefault(restore.uid, {}).setdefault(what, time.monotonic())

    async def _require_no_other_copy(self, restore: MachineRestore) -> None:
        """The API may have lost the Machine of a VM that runs on, and hosts' reports with it."""
        vm_id = restore.status.host.revived_vm
        for pool in list(self._pools.objects.values()) if vm_id else ():
            state = await self._liveness.state_of(pool.name)
            if state.is_off or not pool.has_our_runtime:
                continue
            if state is PoolState.SILENT:
                raise Lasting(
                    f"pool {pool.name} is silent, and may still run that VM: "
                    f"bring it back, or `poollet fence {pool.name}`"
                )
            if not self._liveness.was_heard_since(pool.name, self._waiting_since(restore, "host")):
                raise Waiting(f"asking pool {pool.name} whether it still has that VM")
            if vm_id in self._hosts.vms_in(pool.name):
                raise Lasting(
                    f"pool {pool.name} still has its VM {vm_id}: "
                    "`poollet orphan adopt` or `poollet orphan delete` it there"
                )

    async def _succeed(self, restore: MachineRestore, machine: Machine | None) -> RestoreStatus:
        message = "it has its disks"
        if not (restore.spec.new_machine or restore.spec.recover):
            message = f"snapshot {restore.undo_key.name} keeps the state from before for a day"
        if machine:
            await machine_edits.complete(self._kube, restore, machine)
        return restore.status.in_phase(SUCCEEDED, RestoreReason.RESTORED, message)

    async def _fail(
        self, restore: MachineRestore, machine: Machine | None, why: str
    ) -> RestoreStatus:
        if machine:
            undo = recovery.undo if restore.spec.recover else machine_edits.undo
            await undo(self._kube, restore, machine)
            self._events.record(machine, RestoreReason.NOT_RESTORED, why, warning=True)
        return restore.status.in_phase(FAILED, RestoreReason.NOT_RESTORED, why)

    async def _machine_of(self, restore: MachineRestore) -> Machine | None:
        """From the API itself. One that is being deleted does not count."""
        machine = await self._kube.get(Machine, restore.machine_key)
        is_meant = machine and restore.status.machine_uid in ("", machine.uid)
        return machine if machine and is_meant and not machine.deleting else None

    async def _own(self, restore: MachineRestore, machine: Machine) -> MachineRestore:
        """It goes with its Machine. That of a new one stays, to say why that was deleted."""
        owners = [each for each in restore.metadata.owner_references if each.uid != machine.uid]
        if restore.spec.new_machine:
            return restore
        patch = {"metadata": {"ownerReferences": [*owners, machine.as_owner()]}}
        return await self._kube.patch(restore, patch)

    async def _clean_up(self, restore: MachineRestore) -> float | None:
        """Deletes what a command has made for a clone: the snapshot, and later the restore."""
        snapshot = self._source_of(restore)
        if snapshot and TEMPORARY in snapshot.metadata.annotations and not snapshot.deleting:
            await self._kube.delete(snapshot)
        await set_finalizer(self._kube, restore, RESTORE_FINALIZER, held=False)
        if TEMPORARY not in restore.metadata.annotations or restore.deleting:
            return None
        if (left := _FOR_ITS_COMMAND - restore.status.seconds_since_end) > 0:
            return left
        await self._kube.delete(restore)
        return None


def _under_way(status: RestoreStatus, phase: str, message: str) -> RestoreStatus:
    return status.in_phase(phase, RestoreReason.UNDER_WAY, message)


def _is_settled(machine: Machine) -> bool:
    """Whether its VM has the class that it is to start with."""
    return machine.is_current and RESIZE not in machine.metadata.annotations
