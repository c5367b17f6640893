"""Finds a restore's snapshot or backup, and what the Machine has lost since then."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from iri.service import Refused, RuntimeService
from iri.snapshots import RestoreStage
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.targets import Targets
from poollet.api.compute import Machine, VolumeEntry
from poollet.api.operations.restores import HostSide, MachineRestore
from poollet.api.snapshots import MachineSnapshot
from poollet.base.errors import Waiting
from poollet.kube.bundle import Bundle
from poollet.kube.client import Kube


async def plan_restore(
    kube: Kube,
    runtime: RuntimeService,
    targets: Targets,
    restore: MachineRestore,
    vm: iri.Machine | None,
) -> HostSide:
    """Raises `Refused` if the source can't be used. A new Machine has no VM yet."""
    side = HostSide(stage=RestoreStage.PLANNED)
    if restore.spec.import_id:
        if vm:
            raise Refused("an import is only for a Machine that has no VM")
        return replace(side, snapshot_id=restore.spec.import_id)
    if backup := restore.spec.backup:
        namespace = restore.key.namespace
        target = await targets.find(backup.target_ref.name, namespace, for_backup=False)
        listed = await runtime.list_backups(target, namespace)
        found = next((each for each in listed.backups if each.id == backup.id), None)
        if not found:
            raise Refused(listed.gap or f"target {backup.target_ref.name} has no such backup")
        side = replace(side, snapshot_id=backup.id)
        if restore.spec.recover:
            machine = await kube.get(Machine, restore.machine_key)
            if not machine or found.machine_id != machine.status.vm_id:
                raise Refused(f"backup {found.name} is of another VM")
            return side
        if not vm:
            is_revival = found.machine_name == restore.machine_key.name
            return replace(side, revived_vm=found.machine_id if is_revival else "")
        if found.machine_id != vm.metadata.id:
            raise Refused(
                f"backup {found.name} is of another VM, so it would replace this one's disks: "
                "clone it under another name, or delete this Machine first"
            )
        description = await runtime.describe_backup(target, namespace, backup.id)
        bundle = msgspec.json.decode(description, type=Bundle)
        then, disks = bundle.machine, bundle.disks
    else:
        snapshot = await _ready_snapshot(kube, restore)
        side = replace(side, snapshot_id=snapshot.id)
        if not vm:
            return side
        if snapshot.status.machine_uid != restore.status.machine_uid:
            raise Refused(f"{snapshot} is of another Machine")
        then, disks = snapshot.machine_then, snapshot.status.disks

    sizes = (await runtime.get_details(vm.metadata.id, with_disk_sizes=True)).disk_sizes
    lost = lost_volumes(then, {name: max(size, sizes[name]) for name, size in disks.items()}, vm)
    return replace(
        side, machine_class=then.spec.machine_class_ref.name, volumes=msgspec.to_builtins(lost)
    )


def lost_volumes(then: Machine, sizes: Mapping[str, int], vm: iri.Machine) -> list[VolumeEntry]:
    """A disk may have grown before it was removed, and another may have taken its device."""
    present = {each.name: each.device for each in vm.spec.volumes}
    return [
        replace(entry, device="" if entry.device in present.values() else entry.device).at_least(
            sizes[entry.name]
        )
        for entry in then.spec.volumes
        if entry.name in sizes and entry.name not in present
    ]


async def _ready_snapshot(kube: Kube, restore: MachineRestore) -> MachineSnapshot:
    key = restore.snapshot_key
    snapshot = await kube.get(MachineSnapshot, key)
    if not (snapshot and restore.may_read(snapshot)):
        raise Refused(f"there is no MachineSnapshot {key}")
    if snapshot.is_pending:
        raise Waiting(f"{snapshot} is yet to be taken")
    if not snapshot.is_ready:
        raise Refused(f"{snapshot} is not Ready")
    return snapshot
