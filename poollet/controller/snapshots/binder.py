"""Keeps each MachineSnapshot with its Machine: in its pool, and until its end."""

import contextlib
import datetime

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.reasons import SnapshotReason
from poollet.api.snapshots import BACKUP_DELETED, TEMPORARY, MachineSnapshot, State
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_machine
from poollet.controller.snapshots import retention
from poollet.kube.errors import NotServed
from poollet.kube.writes import set_finalizer, write_status

FINALIZER = "poollet.dev/snapshot"


_TEMPORARY_LASTS = datetime.timedelta(days=1)


class Binder:
    """Gives each snapshot to its Machine's pool, and looks after those that expire."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._machines = cluster.watch(Machine)
        self._of_machine = of_machine = cluster.index(MachineSnapshot, by_machine)
        cluster.for_kind(MachineSnapshot, "snapshot", self._reconcile).watches(
            Machine, lambda machine: of_machine.keys(machine.key), changes(lambda each: each.pool)
        )

    async def _reconcile(self, snapshot: MachineSnapshot) -> float | None:
        time_left = None if snapshot.deleting else _time_left(snapshot)
        if time_left == 0:
            await self._kube.delete(snapshot)
            return None
        machine = await self._machine_of(snapshot)
        is_on_no_host = not (machine and snapshot.status.pool)
        is_done = snapshot.status.state == State.DELETED or snapshot.outlives_its_kind
        if snapshot.deleting and (is_on_no_host or is_done):
            await set_finalizer(self._kube, snapshot, FINALIZER, held=False)
        elif machine:
            await self._bind(snapshot, machine)
            for old in retention.pushed_out_by(snapshot, self._of_machine[machine.key]):
                await self._kube.patch(old, {"metadata": {"annotations": {BACKUP_DELETED: "true"}}})
        elif not snapshot.status.machine_uid:
            message = f"there is no Machine {snapshot.machine_key}"
            failed = snapshot.status.in_state(State.FAILED, SnapshotReason.NOT_TAKEN, message)
            await write_status(self._kube, snapshot, failed)
        return time_left

    async def _bind(self, snapshot: MachineSnapshot, machine: Machine) -> None:
        status = snapshot.status
        if not status.machine_uid:
            if status.state == State.FAILED:  # and a Machine of that name has come since
                return
            owners = [
                each for each in snapshot.metadata.owner_references if each.uid != machine.uid
            ]
            owners.append(machine.as_owner())
            finalizers = list(dict.fromkeys([*snapshot.metadata.finalizers, FINALIZER]))
            patch = {"metadata": {"ownerReferences": owners, "finalizers": finalizers}}
            snapshot = await self._kube.patch(snapshot, patch)
        if not status.pool:
            who = f"the agent of pool {machine.pool}" if machine.pool else "its Machine's pool"
            status = status.in_state(State.PENDING, SnapshotReason.WAITING, f"waiting for {who}")
        status = replace(status, machine_uid=machine.uid, pool=machine.pool)
        await write_status(self._kube, snapshot, status)

    async def _machine_of(self, snapshot: MachineSnapshot) -> Machine | None:
        """That it is missing is taken only from the API itself."""

        def is_meant(machine: Machine | None) -> bool:
            return machine is not None and snapshot.status.machine_uid in ("", machine.uid)

        machine = self._machines.get(snapshot.machine_key)
        if not is_meant(machine):
            with contextlib.suppress(NotServed):
                machine = await self._kube.get(Machine, snapshot.machine_key)
        return machine if is_meant(machine) else None


def _time_left(snapshot: MachineSnapshot) -> float | None:
    """In seconds. None for one that never expires."""
    if snapshot.status.expires_at:
        end = datetime.datetime.fromisoformat(snapshot.status.expires_at)
    elif TEMPORARY in snapshot.metadata.annotations:
        end = snapshot.made_at + _TEMPORARY_LASTS
    else:
        return None
    return max(0, (end - datetime.datetime.now(datetime.UTC)).total_seconds())
