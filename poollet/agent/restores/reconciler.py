"""A MachineRestore's path through the agent of its pool. The controller decides each phase."""

import contextlib

import msgspec
from msgspec.structs import replace

from iri.service import NotFound, Refused, RuntimeService, Unsupported
from iri.snapshots import RestoreStage
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Update
from poollet.agent.machine import matching
from poollet.agent.restores.source import plan_restore
from poollet.agent.runtime_watch import follow_changes
from poollet.agent.snapshots.status import Description, record_of
from poollet.agent.targets import Targets
from poollet.api.compute import Machine
from poollet.api.meta import Key, Ref
from poollet.api.operations.restores import (
    FETCHING,
    RESTORE_POOL_FIELD,
    RESTORING,
    HostSide,
    MachineRestore,
)
from poollet.base.errors import Waiting
from poollet.base.tasks import together
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, watching
from poollet.kube.kinds import until_readable
from poollet.kube.writes import write_status

_EVERYTHING = Key("", "")  # in the queue, it stands for a look at all VMs
_LOOK_AGAIN = 1.0  # seconds
_UNKNOWN = "its host no longer knows it, as after a fence: check which state the Machine has"


class RestoreReconciler:
    """Its keys are those of Machines, since a VM's restore may have lost its object."""

    def __init__(self, kube: Kube, runtime: RuntimeService, pool_name: str) -> None:
        self._kube = kube
        self._runtime = runtime
        self._pool_name = pool_name
        self._targets = Targets(kube, runtime.open_target, pool_name)
        self.queue = WorkQueue("restore", self._reconcile, 4, lambda key: key.namespace)

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await until_readable(self._kube, MachineRestore)
        here = Scope(fields=f"{RESTORE_POOL_FIELD}={self._pool_name}")
        async with watching(self._kube, MachineRestore, self._changed, here) as self._restores:
            await together(self.queue.run(), follow_changes(self._runtime, self._runtime_changed))

    async def _reconcile(self, key: Key) -> float | None:
        if key == _EVERYTHING:
            for vm in await self._runtime.list_machines():
                if own := matching.key_in(vm.metadata.labels):
                    self.queue.enqueue(own)
            return None
        cached = self._restores.objects.values()
        restores = [each for each in cached if each.machine_key == key and not each.is_over]
        vms = await self._runtime.list_machines(labels=matching.name_labels(key))
        vms = [vm for vm in vms if not vm.metadata.deleted_at]
        for vm in vms:
            await self._cancel_stray(key, vm, restores)
        for restore in restores:
            uid = restore.status.machine_uid
            own_vm = next((vm for vm in vms if matching.machine_uid(vm) == uid), None)
            try:
                side = await self._advance(restore, own_vm)
            except Waiting:
                continue
            except Refused as refusal:
                side = await self._cancel(restore, own_vm, str(refusal))
            has_just_ended = side.stage == RestoreStage.SUCCEEDED != restore.status.host.stage
            if own_vm and has_just_ended and await self._is_wrongly_running(key, own_vm):
                continue
            await write_status(self._kube, restore, replace(restore.status, host=side))
        return _LOOK_AGAIN if restores else None

    async def _advance(self, restore: MachineRestore, vm: iri.Machine | None) -> HostSide:
        """Makes the call that is due, and gives what to report."""
        status = restore.status
        side = status.host
        if side.stage in (RestoreStage.SUCCEEDED, RestoreStage.FAILED):
            return side
        details = await self._runtime.get_details(vm.metadata.id) if vm else extension.Details()
        if details.migration_stage:
            raise Waiting("its Machine is being migrated")
        if restore.uid in details.ended_restores:
            return _as_reported(side, restore, details)
        if details.restore.id == restore.uid and details.restore.stage == RestoreStage.COMMITTED:
            return _as_reported(side, restore, details)
        if status.cancelled:
            raise Refused(status.cancelled)

        if vm and details.restore.id == restore.uid:
            if status.phase == RESTORING and details.restore.stage == RestoreStage.STAGED:
                await self._runtime.update_vm(vm.metadata.id, Update(commit_restore=restore.uid))
            elif details.restore.lacks_keys:
                await self._send(restore, vm)
        elif side.stage not in ("", RestoreStage.PLANNED):
            raise Refused(_UNKNOWN)
        elif restore.spec.new_machine == bool(vm) and not restore.spec.recover:
            raise Refused("its Machine has a VM already" if vm else "its Machine has no VM")
        elif not side.stage:
            return await plan_restore(self._kube, self._runtime, self._targets, restore, vm)
        elif vm and status.phase == FETCHING and _has_volumes(vm, restore):
            await self._send(restore, vm)
        if not vm:
            return side  # the Machine's own reconciler makes it
        return _as_reported(side, restore, await self._runtime.get_details(vm.metadata.id))

    async def _is_wrongly_running(self, key: Key, vm: iri.Machine) -> bool:
        """Whoever waits for the guest after its restore must not read the status from before it."""
        machine = await self._kube.get(Machine, key)
        states = [each.status.state for each in await self._runtime.list_machines(vm.metadata.id)]
        says_so = machine and machine.status.state == "Running" and not machine.deleting
        return bool(says_so) and states == [iri.MACHINE_PENDING]

    async def _send(self, restore: MachineRestore, vm: iri.Machine) -> None:
        machine = await self._kube.get(Machine, restore.machine_key)
        if not machine or machine.uid != restore.status.machine_uid:
            raise Refused("its Machine is gone")
        asked = extension.Restore(
            id=restore.uid,
            snapshot_id=restore.status.host.snapshot_id,
            undo=_undo_snapshot(restore, machine),
        )
        if backup := restore.spec.backup:
            name, namespace = backup.target_ref.name, restore.key.namespace
            asked.target.CopyFrom(await self._targets.find(name, namespace, for_backup=False))
        await self._runtime.update_vm(vm.metadata.id, Update(restore=asked))

    async def _cancel(self, restore: MachineRestore, vm: iri.Machine | None, why: str) -> HostSide:
        """The runtime stores that first, so that no backup of etcd can make it run."""
        side = restore.status.host
        if vm:
            with contextlib.suppress(Unsupported):
                await self._end(vm, restore.uid, why)
                return _as_reported(side, restore, await self._runtime.get_details(vm.metadata.id))
        return replace(side, stage=RestoreStage.FAILED, problem=why)

    async def _cancel_stray(self, key: Key, vm: iri.Machine, known: list[MachineRestore]) -> None:
        """One whose object is over or gone. Only the API itself can say that."""
        with contextlib.suppress(Unsupported, NotFound):
            reported = (await self._runtime.get_details(vm.metadata.id)).restore
            if reported.stage in ("", RestoreStage.COMMITTED) or reported.id in (
                r.uid for r in known
            ):
                return
            listed, _ = await self._kube.list(MachineRestore, Scope(key.namespace))
            if not any(each.uid == reported.id and not each.is_over for each in listed):
                await self._end(vm, reported.id, "its MachineRestore has ended or is gone")

    async def _end(self, vm: iri.Machine, restore_id: str, why: str) -> None:
        ended = extension.EndedRestore(id=restore_id, why=why)
        await self._runtime.update_vm(vm.metadata.id, Update(cancel_restore=ended))

    def _changed(self, change: Change[MachineRestore]) -> None:
        self.queue.enqueue(change.subject.machine_key)

    def _runtime_changed(self, change: extension.Change) -> None:
        if change.restore:
            self.queue.enqueue(Key.parse(change.restore))
        elif not change.WhichOneof("subject"):
            self.queue.enqueue(_EVERYTHING)
        elif key := matching.key_in(change.machine.labels):
            cached = self._restores.objects.values()
            if any(each.machine_key == key and not each.is_over for each in cached):
                self.queue.enqueue(key)


def _as_reported(side: HostSide, restore: MachineRestore, details: extension.Details) -> HostSide:
    if restore.uid in details.ended_restores:
        problem = details.ended_restores[restore.uid]
        stage = RestoreStage.FAILED if problem else RestoreStage.SUCCEEDED
        return replace(side, stage=stage, problem=problem)
    if details.restore.id != restore.uid:
        return side
    for job in details.jobs:
        if job.kind == "fetch" and job.bytes_total:  # in tenths, as each write wakes us again
            done = job.bytes_done * 10 // job.bytes_total * job.bytes_total // 10
            side = replace(side, bytes_done=done, bytes_total=job.bytes_total)
    return replace(side, stage=details.restore.stage)


def _has_volumes(vm: iri.Machine, restore: MachineRestore) -> bool:
    """A VM whose recovery has failed waits for disks, and never settles."""
    if restore.spec.recover:
        return True
    names = restore.status.added_volumes
    is_settled = vm.status.observed_generation == vm.metadata.generation
    return is_settled and {each.name for each in vm.spec.volumes}.issuperset(names)


def _undo_snapshot(restore: MachineRestore, machine: Machine) -> extension.SnapshotRef:
    if previous := restore.status.previous_class:
        machine = replace(machine, spec=replace(machine.spec, machine_class_ref=Ref(name=previous)))
    description = msgspec.json.encode(Description(record_of(machine))).decode()
    return extension.SnapshotRef(name=str(restore.undo_key), description=description)
