"""A machine's IRI status, from its record, its domain and the steps that are held up."""

from typing import NamedTuple

from iri import keys
from iri.base.sizes import quantity
from iri.runtime.domain import Observed
from iri.runtime.plan import Progress, is_blocked
from iri.runtime.record import Device, Kind, Record
from iri.v1alpha1 import machine_pb2 as iri


class Hold(NamedTuple):
    """Why a machine may not start, though its power is on."""

    reason: str
    message: str
    recheck: float | None = None  # in seconds, for one whose end nothing announces


STARVED = Hold(
    "DiskFull", "the guest is paused, as a disk can't be written; it goes on once it can"
)
_LOST = (
    "the guest has it, but libvirtd died while plugging it in: "
    "it is not measured, and does not grow, before the next power-on"
)


def status_of(
    record: Record, seen: Observed, progress: Progress, hold: Hold | None
) -> iri.MachineStatus:
    status = iri.MachineStatus(state=_state(record, seen))
    for device in record.devices:
        if device.leaving and record.find(device.kind, device.name):
            continue  # its successor has the entry
        plug = progress.plugs.get(device)
        handle = plug.handle if plug else ""
        attached = seen.has(device) and (device.leaving or not is_blocked(record, device))
        if device.kind == "nic":
            status.network_interfaces.add(name=device.name, handle=handle, state=int(attached))
        else:
            status.volumes.add(name=device.name, handle=handle, state=int(attached))
            status.image_ref = status.image_ref or device.volume.local_disk.image.image

    held_up: dict[Kind | None, list[Hold]] = {None: [], "volume": [], "nic": []}
    for step, attempt in progress.attempts.items():
        if attempt.problem:
            reason = step.action.value if attempt.failed else "Waiting"
            kind = step.device.kind if step.device else None
            held_up[kind].append(Hold(reason, about(step.device, attempt.problem)))
    if hold and (record.orphan or status.state == iri.MACHINE_PENDING):
        held_up[None].insert(0, hold)
    if progress.starved_at:
        held_up[None].append(STARVED)
    for device in record.wanted:
        if device.alias in seen.lost:
            held_up[None].append(Hold("LostTrack", about(device, _LOST)))
        plug = progress.plugs.get(device)
        if plug and 0 < plug.size < plug.present_size:
            cause = f"it stays at {quantity(plug.present_size)}, since a disk can't shrink"
            held_up["volume"].append(Hold("CannotShrink", about(device, cause)))
    for each in progress.foreign_disks:
        held_up[None].append(Hold("DiskChanged", each.message))
    if seen.state == "paused":
        held_up[None].append(Hold("Paused", "someone paused the guest: `virsh resume` it"))

    for kind, name in (
        (None, keys.READY),
        ("volume", keys.VOLUMES_READY),
        ("nic", keys.NICS_READY),
    ):
        if problems := held_up[kind]:
            message = "; ".join(sorted(problem.message for problem in problems))
            status.machine_conditions.add(
                type=name, status="False", reason=problems[0].reason, message=message
            )
    return status


def about(device: Device | None, problem: str) -> str:
    return f"{device}: {problem}" if device else problem


def _state(record: Record, seen: Observed) -> iri.MachineState:
    if record.deleted_at:
        return iri.MACHINE_TERMINATING
    if seen.active:
        return iri.MACHINE_RUNNING
    # Not STOPPED, which IronCore's agent fails on.
    return iri.MACHINE_PENDING if record.power_on else iri.MACHINE_SUSPENDED
