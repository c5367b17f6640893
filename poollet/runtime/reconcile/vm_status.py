"""A VM's IRI status, from its record, its domain and the steps that are held up. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from iri import keys
from iri.migrations import Stage
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.text import quantity
from poollet.runtime.domain.observed import Observed, State
from poollet.runtime.model.device import Device
from poollet.runtime.model.migration import Migration
from poollet.runtime.model.ownership import Hold
from poollet.runtime.model.reasons import VmReason
from poollet.runtime.model.record import Record
from poollet.runtime.reconcile.incidents import DISK_FULL
from poollet.runtime.steps.progress import Attempt, Progress
from poollet.runtime.steps.step import Step


class Problem(NamedTuple):
    """Why a condition is not true."""

    reason: VmReason
    message: str
    condition: str = keys.READY


_HOLDS = {
    Hold.ORPHANED: Problem(
        VmReason.ORPHANED,
        "its Machine is missing or in another pool, so it is left as it is, and not started",
    ),
    Hold.HALTED: Problem(
        VmReason.HALTED, "the host is halting: `poollet halt --undo` lets guests start"
    ),
    Hold.UNCONFIRMED: Problem(
        VmReason.UNCONFIRMED, "waits for the API to confirm that it and its volumes are this host's"
    ),
}
_CONDITION_OF = {"volume": keys.VOLUMES_READY, "nic": keys.NICS_READY, "cdrom": keys.READY}
_ONLY_IN_QEMU = (
    "the guest has it, but libvirtd died while plugging it in: "
    "it is not measured, and does not grow, before the next power-on"
)


def status_of(
    record: Record, seen: Observed, progress: Progress, hold: Hold | None
) -> iri.MachineStatus:
    """It has a condition only for what is wrong."""
    status = iri.MachineStatus(state=_state(record, seen))
    for device in record.devices:
        has_successor = device.leaving and record.find(device.kind, device.name)
        if not has_successor:
            _add_device(status, device, record, seen, progress)

    problems = list(_problems(record, seen, progress))
    if hold is Hold.ORPHANED:
        problems.insert(0, _HOLDS[hold])
    elif record.migration:
        problems.insert(0, _problem_of_migration(record.migration))
    elif hold and (status.state == iri.MACHINE_PENDING or record.restore):
        problems.insert(0, _HOLDS[hold])
    for condition in (keys.READY, keys.VOLUMES_READY, keys.NICS_READY):
        if own := [problem for problem in problems if problem.condition == condition]:
            message = "; ".join(sorted(problem.message for problem in own))
            status.machine_conditions.add(
                type=condition, status="False", reason=own[0].reason, message=message
            )
    return status


def problem_of(step: Step, attempt: Attempt) -> Problem:
    """For a step whose last try had a problem."""
    reason = step.action.value if attempt.failed else VmReason.WAITING
    if not step.device:
        return Problem(reason, attempt.problem)
    return Problem(reason, f"{step.device}: {attempt.problem}", _CONDITION_OF[step.device.kind])


def _problem_of_migration(migration: Migration) -> Problem:
    if migration.stage is Stage.UNDECIDED:
        reported = "was interrupted: the guest stands still until the other host tells who has it"
    elif migration.stage is Stage.LEFT:
        reported = "has taken it to another host"
    else:
        reported = "is under way"
    return Problem(VmReason.MIGRATING, f"migration {migration.name} {reported}")


def _state(record: Record, seen: Observed) -> iri.MachineState:
    if record.deleted_at:
        return iri.MACHINE_TERMINATING
    if seen.active:
        return iri.MACHINE_RUNNING
    if record.migration and record.migration.is_live and record.migration.stage is Stage.SWITCHING:
        return iri.MACHINE_RUNNING  # on the target, if not here
    if record.power_on:
        return iri.MACHINE_PENDING
    return iri.MACHINE_SUSPENDED  # not STOPPED, which IronCore's agent fails on


def _add_device(
    status: iri.MachineStatus, device: Device, record: Record, seen: Observed, progress: Progress
) -> None:
    prepared = progress.prepared_devices.get(device)
    handle = prepared.handle if prepared else ""
    # While a device is blocked, what the domain shows under its alias is its predecessor.
    is_attached = seen.has(device) and (device.leaving or not record.is_blocked(device))
    if device.kind == "nic":
        nic_state = iri.NETWORK_INTERFACE_ATTACHED if is_attached else iri.NETWORK_INTERFACE_PENDING
        status.network_interfaces.add(name=device.name, handle=handle, state=nic_state)
    else:
        volume_state = iri.VOLUME_ATTACHED if is_attached else iri.VOLUME_PENDING
        status.volumes.add(name=device.name, handle=handle, state=volume_state)
        status.image_ref = status.image_ref or device.volume.local_disk.image.image


def _problems(record: Record, seen: Observed, progress: Progress) -> Iterator[Problem]:
    for step, attempt in progress.attempts.items():
        if attempt.problem:
            yield problem_of(step, attempt)
    if record.restore and not record.open_restore:
        why = dict(record.ended_restores)[record.restore.id]
        way_out = "`poollet recover` it again" if record.restore.keeps_volumes else "delete it"
        yield Problem(VmReason.FETCH_FAILED, f"it has no disks, so {way_out}: {why}")
    if progress.last_io_error:
        yield Problem(VmReason.DISK_FULL, DISK_FULL)
    for device in record.wanted:
        if device.alias in seen.only_in_qemu:
            yield Problem(VmReason.LOST_TRACK, f"{device}: {_ONLY_IN_QEMU}")
        prepared = progress.prepared_devices.get(device)
        if prepared and 0 < prepared.size < prepared.present_size:
            cause = f"it stays at {quantity(prepared.present_size)}, since a disk can't shrink"
            yield Problem(VmReason.CANNOT_SHRINK, f"{device}: {cause}", keys.VOLUMES_READY)
    for foreign in progress.foreign_disks:
        yield Problem(VmReason.DISK_CHANGED, foreign.message)
    if seen.state is State.PAUSED_BY_USER and not record.migration:
        yield Problem(VmReason.PAUSED, "someone paused the guest: `virsh resume` it")
