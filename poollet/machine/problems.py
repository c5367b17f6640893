"""Why a Machine is not as it should be, in the words of its conditions and events."""

from collections.abc import Sequence
from typing import NamedTuple

from iri import keys
from iri.service import NoRoom, Refused, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api import conditions
from poollet.api.compute import Machine, MachineStatus
from poollet.machine.creation import ClassNotReady, VmMissing
from poollet.machine.diff import Call, DeviceCall
from poollet.machine.resolve import (
    FIRST_BOOT,
    WITHOUT_EFI_VARS,
    Desired,
    Unknown,
    first_boot_digest,
)
from poollet.machine.scope import RECONCILE_REQUEST

CONDITION_OF = {"volume": keys.VOLUMES_READY, "NIC": keys.NICS_READY}
REASON_OF = {"volume": "VolumeNotReady", "NIC": "NetworkInterfaceNotReady"}


class Problem(NamedTuple):
    """Something that the agent itself found. What the runtime finds is in the VM's conditions."""

    condition: str
    reason: str
    message: str


def waits(machine: Machine, desired: Desired) -> list[Problem]:
    problems = []
    if isinstance(desired.ignition, Unknown):
        message = f"{machine.name} waits for its Ignition data: {desired.ignition.why}"
        problems.append(Problem(keys.READY, "IgnitionNotReady", message))
    for noun, devices in (("volume", desired.volumes), ("NIC", desired.nics)):
        for name, device in devices.items():
            if isinstance(device, Unknown):
                message = f'{machine.name} waits for {noun} "{name}": {device.why}'
                problems.append(Problem(CONDITION_OF[noun], REASON_OF[noun], message))
    return problems


def without_effect(machine: Machine, vm: iri.Machine) -> list[Problem]:
    """What its spec asks for, and its VM will never get."""
    problems, made_with = [], vm.metadata.annotations
    if made_with.get(FIRST_BOOT) not in (None, first_boot_digest(machine)):
        message = (
            f"{machine.name} keeps the ignitionRef, guestConfig and efiVars that its VM was made "
            "with: undo the edit, or make a new Machine"
        )
        problems.append(Problem(keys.READY, "ReadOnlyOnce", message))
    if WITHOUT_EFI_VARS in made_with and machine.spec.efi_vars:
        message = f"{machine.name} runs without its efiVars, which this runtime can't set"
        problems.append(Problem(keys.READY, "EfiVarsUnsupported", message))
    return problems


def refusal_problem(machine: Machine, refusal: Refused) -> Problem:
    reasons = {ClassNotReady: "MachineClassNotReady", NoRoom: "NoRoom", VmMissing: "VMMissing"}
    reason = reasons.get(type(refusal), "Refused")
    return Problem(keys.READY, reason, f"{machine.name} can't be created: {refusal}")


def call_problems(machine: Machine, call: Call, refusal: Refused) -> list[Problem]:
    if isinstance(refusal, Unsupported) and call.verb == "update":
        return []  # new labels are not worth a replug
    message = f"{machine.name} can't {call}: {refusal}"
    if not isinstance(call, DeviceCall):
        return [Problem(keys.READY, "Refused", message)]
    return [Problem(CONDITION_OF[call.noun], REASON_OF[call.noun], message)]


def past_refusals(machine: Machine) -> list[str]:
    """What the two above have put in its status: a refusal is known only from having tried."""
    said = (each.message for each in machine.status.conditions)
    return [message for message in said if f"{machine.name} can't " in message]


def rewound(machine: Machine, vm: iri.Machine, calls: Sequence[Call]) -> Problem | None:
    """A Machine that is older than what its VM has followed comes from a backup.

    What it asks for may be long undone, so it waits until someone has edited it.
    """
    followed = vm.metadata.annotations.get(keys.MACHINE_GENERATION, "")
    changes = [str(call) for call in calls if call.verb != "update"]
    ready = conditions.find(machine.status.conditions, keys.READY)
    edited = machine.metadata.generation > machine.status.observed_generation
    if not (changes and followed.isdecimal() and 0 < machine.metadata.generation < int(followed)):
        return None
    if edited and ready and ready.reason == "Rewound":
        return None
    message = (
        f"{machine.name} is older than its VM, as after a restore, so poollet does not "
        f"{' or '.join(changes)}: edit its spec, or annotate it with {RECONCILE_REQUEST}"
    )
    return Problem(keys.READY, "Rewound", message)


def is_news(problem: Problem, status: MachineStatus) -> bool:
    return not any(problem.message[:500] in each.message for each in status.conditions)
