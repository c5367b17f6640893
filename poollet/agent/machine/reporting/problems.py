"""Why a Machine is not as it should be, in the words of its conditions and events."""

from collections.abc import Sequence
from typing import NamedTuple

from iri import keys
from iri.service import NoCapacity, Refused, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Ownership
from poollet.agent.machine.calls import Call, DeviceCall
from poollet.agent.machine.creation import ClassNotReady, VmMissing
from poollet.agent.machine.desired.resolve import (
    FIRST_BOOT,
    WITHOUT_EFI_VARS,
    Desired,
    Unknown,
    first_boot_digest,
)
from poollet.agent.machine.matching import RECONCILE_REQUEST, why_not_handled
from poollet.api.compute import Machine
from poollet.api.reasons import MachineReason
from poollet.options import AgentOptions

CONDITION_OF = {"volume": keys.VOLUMES_READY, "NIC": keys.NICS_READY}
REASON_OF = {"volume": MachineReason.VOLUME_NOT_READY, "NIC": MachineReason.NIC_NOT_READY}
_REASON_OF_REFUSAL = {
    ClassNotReady: MachineReason.CLASS_NOT_READY,
    NoCapacity: MachineReason.NO_ROOM,
    VmMissing: MachineReason.VM_MISSING,
}


class Problem(NamedTuple):
    """Something that is wrong with a Machine, for one of its conditions."""

    condition: str
    reason: str
    message: str
    is_refusal: bool = False  # of the runtime's, which is known only from having tried
    is_routine: bool = False  # it is worth no warning


def waits(machine: Machine, desired: Desired, *, has_vm: bool = False) -> list[Problem]:
    """A problem for each part of the Machine that is not known yet."""
    problems = []
    if isinstance(desired.ignition, Unknown):
        message = f"{machine.name} waits for its Ignition data: {desired.ignition.why}"
        problems.append(Problem(keys.READY, MachineReason.IGNITION_NOT_READY, message))
    if isinstance(desired.profile, Unknown):
        message = f"{machine.name} waits for its profile: {desired.profile.why}"
        kind = keys.HARDWARE_APPLIED if has_vm else keys.READY
        problems.append(Problem(kind, MachineReason.PROFILE_NOT_READY, message))
    if isinstance(desired.restore, Unknown):
        message = f"{machine.name} waits for the state that it starts from: {desired.restore.why}"
        problems.append(
            Problem(keys.READY, MachineReason.RESTORE_NOT_READY, message, is_routine=True)
        )
    for noun, devices in (("volume", desired.volumes), ("NIC", desired.nics)):
        for name, device in devices.items():
            if isinstance(device, Unknown):
                message = f'{machine.name} waits for {noun} "{name}": {device.why}'
                reason = device.reason or REASON_OF[noun]
                problems.append(Problem(CONDITION_OF[noun], reason, message))
    return sorted(problems, key=lambda each: each.reason != MachineReason.VOLUME_BEING_MADE)


def nic_problems(machine: Machine, desired: Desired) -> list[Problem]:
    problems = []
    for name, problem in desired.nic_problems.items():
        message = f'{machine.name} has a problem with NIC "{name}": {problem}'
        problems.append(Problem(keys.NICS_READY, MachineReason.NIC_NOT_READY, message))
    return problems


def without_effect(machine: Machine, vm: iri.Machine) -> list[Problem]:
    """What its spec asks for, and its VM will never get."""
    problems = []
    made_with = vm.metadata.annotations
    if made_with.get(FIRST_BOOT) not in (None, first_boot_digest(machine)):
        message = (
            f"{machine.name} keeps the ignitionRef, guestConfig and efiVars that its VM was made "
            "with: undo the edit, or make a new Machine"
        )
        problems.append(Problem(keys.READY, MachineReason.READ_ONLY_ONCE, message))
    if WITHOUT_EFI_VARS in made_with and machine.spec.efi_vars:
        message = f"{machine.name} runs without its efiVars, which this runtime can't set"
        problems.append(Problem(keys.READY, MachineReason.EFI_VARS_UNSUPPORTED, message))
    return problems


def unread_settings(machine: Machine, vm: iri.Machine) -> list[Problem]:
    """For a runtime that tells no details. It does not read a Network's settings either."""
    problems = []
    for nic in vm.spec.network_interfaces:
        if unread := [key for key in keys.NETWORK_SETTINGS if key in nic.attributes]:
            message = (
                f'{machine.name} has NIC "{nic.name}" without its Network\'s {", ".join(unread)}, '
                "which this runtime does not read"
            )
            problems.append(Problem(keys.NICS_READY, MachineReason.NIC_NOT_READY, message))
    return problems


def refused_creation(machine: Machine, refusal: Refused) -> Problem:
    reason = _REASON_OF_REFUSAL.get(type(refusal), MachineReason.REFUSED)
    message = f"{machine.name} can't be created: {refusal}"
    return Problem(keys.READY, reason, message, is_refusal=True)


def refused_call(machine: Machine, call: Call, refusal: Refused) -> Problem | None:
    if isinstance(refusal, Unsupported) and call.verb == "update":
        return None  # new labels are not worth a replug
    message = f"{machine.name} can't {call}: {refusal}"
    if call.verb == "resize":
        reason = _REASON_OF_REFUSAL.get(type(refusal), MachineReason.RESIZE_REFUSED)
        return Problem(keys.HARDWARE_APPLIED, reason, message, is_refusal=True)
    if call.verb == "change":
        return Problem(keys.HARDWARE_APPLIED, MachineReason.REFUSED, message, is_refusal=True)
    if call.verb == "restart":
        return Problem(keys.READY, MachineReason.RESTART_REFUSED, message, is_refusal=True)
    if isinstance(call, DeviceCall):
        return Problem(CONDITION_OF[call.noun], REASON_OF[call.noun], message, is_refusal=True)
    return Problem(keys.READY, MachineReason.REFUSED, message, is_refusal=True)


def duplicates(machine: Machine, vms: Sequence[iri.Machine]) -> Problem:
    ids = " and ".join(each.metadata.id for each in vms)
    message = f"{machine.name} has more than one VM, {ids}: none is changed, delete one"
    return Problem(keys.READY, MachineReason.DUPLICATE_VM, message)


def not_followed(machine: Machine, options: AgentOptions) -> Problem:
    why = why_not_handled(machine, options)
    message = f"{machine.name} is no longer followed, nor can it be deleted: {why}"
    return Problem(keys.READY, MachineReason.NOT_FOLLOWED, message)


def is_older_than_vm(machine: Machine, vm: iri.Machine) -> bool:
    """Whether the VM has followed a later generation. The Machine then comes from a backup."""
    followed = vm.metadata.annotations.get(keys.MACHINE_GENERATION, "")
    return followed.isdecimal() and 0 < machine.metadata.generation < int(followed)


def stale_spec(
    machine: Machine, vm: iri.Machine, ownership: Ownership, calls: Sequence[Call]
) -> Problem | None:
    """Holds back the calls of a Machine from a backup, until someone has edited it.

    What it asks for may be long undone.
    """
    changes = [str(call) for call in calls if call.verb != "update"]
    if not changes or not is_older_than_vm(machine, vm):
        return None
    reported_at = machine.status.observed_generation
    was_reported = reported_at > 0 and ownership.machine_generation == reported_at
    if was_reported and machine.metadata.generation > reported_at:
        return None
    message = (
        f"{machine.name} is older than its VM, as after a restore, so poollet does not "
        f"{' or '.join(changes)}: edit its spec, or annotate it with {RECONCILE_REQUEST}"
    )
    return Problem(keys.READY, MachineReason.STALE_SPEC, message)
