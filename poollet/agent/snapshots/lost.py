"""Finds snapshots that this host has and the API has not, and asks the controller for objects."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from iri.ownership import is_moving, is_orphan
from iri.service import RuntimeService, Unsupported
from iri.snapshots import SnapshotStage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.machine.matching import key_in, machine_uid
from poollet.agent.snapshots.status import description_in
from poollet.api.compute import Machine
from poollet.api.meta import Key
from poollet.api.snapshots import LOST_SNAPSHOTS, LostSnapshot, MachineSnapshot
from poollet.kube.client import Kube, Scope


async def report_lost(
    kube: Kube, runtime: RuntimeService, pool_name: str, known: Sequence[MachineSnapshot]
) -> None:
    """A restore of etcd loses objects, and so does a Machine's way through the trash."""
    known_ids = {each.id for each in known if not each.deleting}
    by_vm = defaultdict(list)
    with contextlib.suppress(Unsupported):
        for reported in await runtime.list_snapshots(""):
            if reported.id not in known_ids and reported.stage in (
                SnapshotStage.READY,
                SnapshotStage.FAILED,
            ):
                by_vm[reported.machine_id].append(reported)
    for vm_id, suspects in by_vm.items():
        for vm in await runtime.list_machines(vm_id):
            key = key_in(vm.metadata.labels)
            if not key or await is_orphan(runtime, vm) or await is_moving(runtime, vm):
                continue
            machine = await kube.get(Machine, key)
            is_its_own = machine and machine.uid == machine_uid(vm) and machine.pool == pool_name
            if machine and is_its_own and not machine.deleting:
                await _ask_for_objects(kube, machine, suspects)


async def _ask_for_objects(
    kube: Kube, machine: Machine, suspects: Sequence[extension.Snapshot]
) -> None:
    listed, _ = await kube.list(MachineSnapshot, Scope(machine.key.namespace))
    present = {each.id for each in listed if each.status.machine_uid in ("", machine.uid)}
    lost = [
        LostSnapshot(
            id=reported.id,
            name=Key.parse(reported.name).name,
            schedule=description_in(reported).schedule,
        )
        for reported in suspects
        if reported.id not in present
    ]
    text = msgspec.json.encode(lost).decode()
    if lost and machine.metadata.annotations.get(LOST_SNAPSHOTS) != text:
        await kube.patch(machine, {"metadata": {"annotations": {LOST_SNAPSHOTS: text}}})
