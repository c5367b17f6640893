"""What a restore changes in its Machine's spec, and how a failure takes that back."""

import contextlib
from typing import Any

import msgspec
from msgspec.structs import replace

from poollet.api.compute import Machine, VolumeEntry
from poollet.api.operations.resizes import RESIZE, Resize
from poollet.api.operations.restores import STARTS_FROM, MachineRestore, RestoreStatus
from poollet.api.storage import Volume
from poollet.base.errors import Lasting
from poollet.kube.client import Kube
from poollet.kube.errors import Denied, Rejected


async def planned(kube: Kube, restore: MachineRestore, machine: Machine) -> RestoreStatus:
    """Its status with the edits that it is to make. Raises `Lasting` if one can't be made."""
    listed = {entry.name for entry in machine.spec.volumes}
    lost = [entry for entry in _lost_volumes(restore) if entry.name not in listed]
    for entry in lost:
        name = machine.object_name(entry)
        is_made_anew = restore.spec.backup and entry.ephemeral  # only a backup can fill one
        if name and not is_made_anew and not await kube.get(Volume, machine.neighbour(name)):
            raise Lasting(f'its volume "{entry.name}", Volume {name}, is gone')
    present = machine.spec.machine_class_ref.name
    changes_class = restore.status.host.machine_class not in ("", present)
    return replace(
        restore.status,
        added_volumes=[entry.name for entry in lost],
        previous_class=present if changes_class else "",
    )


async def apply(kube: Kube, restore: MachineRestore, machine: Machine) -> None:
    """Gives the Machine its old volumes and class. It keeps its class if the old is refused."""
    status = restore.status
    missing = set(status.added_volumes) - {entry.name for entry in machine.spec.volumes}
    if missing:
        added = [entry for entry in _lost_volumes(restore) if entry.name in missing]
        machine = await kube.patch(machine, {"spec": {"volumes": [*machine.spec.volumes, *added]}})
    if machine.spec.machine_class_ref.name == status.previous_class:
        then = status.host.machine_class
        annotations = Resize(machine_class=(status.previous_class, then)).annotations
        patch = {"metadata": {"annotations": annotations}, "spec": _in_class(then)}
        with contextlib.suppress(Denied, Rejected):
            await kube.patch(machine, patch)


async def undo(kube: Kube, restore: MachineRestore, machine: Machine) -> None:
    """All else stays, also what was changed meanwhile."""
    status = restore.status
    if _starts_from(machine, restore):
        if status.host.snapshot_id or not machine.status.machine_id:  # so no VM was there before
            await kube.delete(machine, unchanged=True)
        return
    kept = [entry for entry in machine.spec.volumes if entry.name not in status.added_volumes]
    if kept != machine.spec.volumes:
        machine = await kube.patch(machine, {"spec": {"volumes": kept}})
    if status.previous_class and machine.spec.machine_class_ref.name == status.host.machine_class:
        patch = {
            "metadata": {"annotations": {RESIZE: None}},
            "spec": _in_class(status.previous_class),
        }
        await kube.patch(machine, patch)


async def complete(kube: Kube, restore: MachineRestore, machine: Machine) -> None:
    if _starts_from(machine, restore):
        await kube.patch(machine, {"metadata": {"annotations": {STARTS_FROM: None}}})


def _starts_from(machine: Machine, restore: MachineRestore) -> bool:
    gives_first_disks = restore.spec.new_machine or restore.spec.recover
    return gives_first_disks and machine.metadata.annotations.get(STARTS_FROM) == restore.name


def _lost_volumes(restore: MachineRestore) -> list[VolumeEntry]:
    try:
        return msgspec.convert(restore.status.host.volumes, list[VolumeEntry])
    except msgspec.ValidationError as error:
        raise Lasting(f"its volumes can't be read: {error}") from None


def _in_class(name: str) -> dict[str, Any]:
    return {"machineClassRef": {"name": name}}
