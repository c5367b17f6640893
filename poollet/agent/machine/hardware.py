"""The calls that give a VM its Machine's class and profile, and that restart it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from iri import keys
from iri.service import NotFound, RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.calls import Call, UpdateCall
from poollet.agent.machine.creation import ClassNotReady, find_class
from poollet.agent.machine.desired import restarts
from poollet.agent.machine.desired.resolve import Desired, Unknown
from poollet.agent.machine.reporting.problems import Problem
from poollet.api.compute import GUEST_ADDRESSES, RESTART, RESTARTED, Machine, MachineClass
from poollet.api.meta import Key
from poollet.api.reasons import MachineReason
from poollet.base.errors import Stale

_END_OF_LOG = 4096  # bytes


class HardwarePlan(NamedTuple):
    """The calls to make, and what stands in the way of others."""

    calls: list[Call]
    problems: list[Problem]


async def details_of(
    runtime: RuntimeService, vm: iri.Machine, *, with_disk_sizes: bool = False
) -> extension.Details | None:
    """None from a runtime that has none to tell."""
    try:
        return await runtime.get_details(vm.metadata.id, with_disk_sizes)
    except Unsupported:
        return None
    except NotFound:
        raise Stale("the VM is gone") from None


async def plan_hardware(
    runtime: RuntimeService,
    machine: Machine,
    desired: Desired,
    vm: iri.Machine,
    details: extension.Details | None,
    classes: Mapping[Key, MachineClass],
    *,
    offer: bool = True,
) -> HardwarePlan:
    """These calls go before all others, so that a power-on has the new hardware."""
    calls: list[Call] = []
    problems = []
    if machine.spec.machine_class_ref.name != vm.spec.class_name:
        try:
            wanted = await find_class(runtime, machine, classes, offer=offer)
            if wanted.name != vm.spec.class_name:  # the runtime may call a class otherwise
                calls.append(UpdateCall(extension.Update(class_name=wanted.name)))
        except ClassNotReady as refusal:
            message = f"{machine.name} keeps its size: {refusal}"
            problems.append(Problem(keys.HARDWARE_APPLIED, MachineReason.CLASS_NOT_READY, message))

    known = details or extension.Details()
    if not isinstance(desired.profile, Unknown) and desired.profile != known.profile:
        calls.append(UpdateCall(extension.Update(profile=desired.profile)))

    if request := restarts.open_request(machine):
        requested_at = restarts.requested_at(request)
        if requested_at is None or requested_at < known.restart_requested_at:
            latest = restarts.as_request(known.restart_requested_at)
            message = f"{machine.name} is not restarted: {RESTART} must be a time after {latest}"
            problems.append(Problem(keys.READY, MachineReason.RESTART_REFUSED, message))
        elif requested_at > known.restart_requested_at:
            calls.append(UpdateCall(extension.Update(restart_at=requested_at)))
    return HardwarePlan(calls, problems)


async def end_of_log(runtime: RuntimeService, vm_id: str) -> str:
    """As plain lines, and never empty."""
    end = b""
    async for chunk in runtime.read_log(vm_id, follow=False):
        end = (end + chunk)[-_END_OF_LOG:]
    plain = re.sub(r"\x1b\[[0-9;=?]*[a-zA-Z]|[^\n -~]", "", end.decode(errors="replace"))
    return plain.strip() or "(nothing)"


def notes_for(machine: Machine, details: extension.Details) -> dict[str, str | None]:
    """The Machine's annotations that must change, to tell what its status has no field for."""
    notes: dict[str, str | None] = {}
    request = restarts.open_request(machine)
    requested_at = restarts.requested_at(request)
    served_at = details.restart_requested_at
    reported_at = restarts.requested_at(machine.metadata.annotations.get(RESTARTED, ""))
    if requested_at == served_at and not details.is_restarting:
        notes[RESTARTED] = request
    elif requested_at is not None and requested_at < served_at and reported_at != served_at:
        notes[RESTARTED] = restarts.as_request(served_at)  # so that the next one can be later
    addresses = ",".join(details.guest_addresses)
    noted = machine.metadata.annotations.get(GUEST_ADDRESSES, "")
    if details.knows_guest_addresses and addresses != noted:
        notes[GUEST_ADDRESSES] = addresses or None
    return notes
