"""Keeps each MachineSnapshot with its Machine: in its pool, and until its end."""

import contextlib

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.meta import Key
from poollet.api.reasons import SnapshotReason
from poollet.api.snapshots import MachineSnapshot, State
from poollet.controller.cluster import Cluster, by_namespace
from poollet.kube.errors import NotServed
from poollet.kube.informer import Change, Index
from poollet.kube.writes import set_finalizer, write_status

FINALIZER = "poollet.dev/snapshot"


class Binder:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._of_machine: Index[MachineSnapshot] = Index(lambda each: [each.machine_key])
        self._wake = cluster.queue("snapshot", self._reconcile, group_of=by_namespace).enqueue
        self._machines = cluster.watch(Machine, self._machine_changed)
        self._snapshots = cluster.watch(MachineSnapshot, self._snapshot_changed)

    async def _reconcile(self, key: Key) -> None:
        snapshot = self._snapshots.get(key)
        if not snapshot:
            return
        machine = await self._machine_of(snapshot)
        is_on_no_host = not (machine and snapshot.status.pool)
        is_done = snapshot.status.state == State.DELETED or snapshot.outlives_its_kind
        if snapshot.deleting and (is_on_no_host or is_done):
            await set_finalizer(self._kube, snapshot, FINALIZER, held=False)
        elif machine:
            await self._bind(snapshot, machine)
        elif not snapshot.status.machine_uid:
            message = f"there is no Machine {snapshot.machine_key}"
            failed = snapshot.status.in_state(State.FAILED, SnapshotReason.NOT_TAKEN, message)
            await write_status(self._kube, snapshot, failed)

    async def _bind(self, snapshot: MachineSnapshot, machine: Machine) -> None:
        status = snapshot.status
        if not status.machine_uid:
            if status.state == State.FAILED:  # and a Machine of that name has come since
                return
            owners = [
                each for each in snapshot.metadata.owner_references if each.uid != machine.uid
            ]
            owners.append(
                replace(machine.as_controller(), controller=False, block_owner_deletion=False)
            )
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

    def _snapshot_changed(self, change: Change[MachineSnapshot]) -> None:
        self._of_machine.update(change)
        self._wake(change.subject.key)

    def _machine_changed(self, change: Change[Machine]) -> None:
        before = change.before
        if change.what != "present" or not before or before.pool != change.subject.pool:
            for snapshot in self._of_machine[change.subject.key]:
                self._wake(snapshot.key)
