"""A Machine's status, from its spec, its VM and the problems that were found. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from iri import keys
from iri.identity import Message, is_same_device
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.desired.resolve import Desired, Unknown
from poollet.agent.machine.matching import state_of
from poollet.agent.machine.reporting.problems import CONDITION_OF, REASON_OF, Problem
from poollet.api import conditions
from poollet.api.compute import (
    MOVING,
    Machine,
    MachineStatus,
    NicEntry,
    NicStatus,
    VolumeEntry,
    VolumeEntryStatus,
)
from poollet.api.conditions import Condition, condition
from poollet.api.meta import Ref
from poollet.api.reasons import KEEPS_ITS_SIZE, MachineReason

S = TypeVar("S", NicStatus, VolumeEntryStatus)
Report = iri.VolumeStatus | iri.NetworkInterfaceStatus


def status_of(
    machine: Machine,
    desired: Desired,
    vm: iri.Machine | None,
    runtime_name: str,
    found: Sequence[Problem],
    now: str,
    details: extension.Details | None = None,
) -> MachineStatus:
    """`found` are the problems that the agent has found. The runtime's are in the VM."""
    old = machine.status
    spec = machine.spec
    seen = vm or iri.Machine()
    problems = [
        *found,
        *(
            Problem(each.type, each.reason, each.message)
            for each in seen.status.machine_conditions
            if each.status == "False" and each.message
        ),
    ]

    def listed(kind: type[S], entries: Iterable[VolumeEntry | NicEntry]) -> list[S]:
        return [kind(name=e.name, ref=Ref(name=machine.object_name(e))) for e in entries]

    volumes = _devices(
        listed(VolumeEntryStatus, spec.volumes),
        old.volumes,
        desired.volumes,
        seen.spec.volumes,
        seen.status.volumes,
        now,
    )
    nics = _devices(
        listed(NicStatus, spec.network_interfaces),
        old.network_interfaces,
        desired.nics,
        seen.spec.network_interfaces,
        seen.status.network_interfaces,
        now,
    )
    state = state_of(seen)
    current = [
        _ready(state, problems),
        _devices_ready("volume", volumes, desired.volumes, problems),
        _devices_ready("NIC", nics, desired.nics, problems),
    ]
    if hardware := _hardware_applied(machine, details, problems):
        current.append(hardware)
    before = old.conditions
    if vm:  # the hand-over is through
        before = [each for each in before if each.type != MOVING]
    if _has_probe(machine, desired, details):
        current.append(_guest_ready(machine, state, details or extension.Details()))
    else:
        before = [each for each in before if each.type != keys.GUEST_READY]
    return MachineStatus(
        state=state,
        machine_id=f"{runtime_name}://{vm.metadata.id}" if vm else old.machine_id,
        observed_generation=machine.metadata.generation,
        conditions=conditions.merged(before, current, now),
        volumes=volumes,
        network_interfaces=nics,
    )


def status_with(machine: Machine, state: str, problem: Problem, now: str) -> MachineStatus:
    ready = condition(keys.READY, state == "Running", problem.reason, problem.message)
    merged = conditions.merged(machine.status.conditions, [ready], now)
    return replace(machine.status, state=state, conditions=merged)


def moving_status(machine: Machine, vm: iri.Machine, now: str) -> MachineStatus:
    """The rest of the status stands, since the VM takes no changes."""
    reported = [each for each in vm.status.machine_conditions if each.type == keys.READY]
    if not reported:
        return machine.status
    problem = Problem(keys.READY, reported[0].reason, reported[0].message)
    return status_with(machine, state_of(vm), problem, now)


def _ready(state: str, problems: Sequence[Problem]) -> Condition:
    problems = [each for each in problems if each.condition != keys.HARDWARE_APPLIED]
    if state != "Pending":  # once it has started, a device's problem is not the Machine's
        problems = [each for each in problems if each.condition == keys.READY]
    reason = problems[0].reason if problems else MachineReason(state)
    return condition(keys.READY, state == "Running", reason, _joined(problems))


def _hardware_applied(
    machine: Machine, details: extension.Details | None, problems: Sequence[Problem]
) -> Condition | None:
    """A Machine has this condition from its first change of hardware on."""
    kind = keys.HARDWARE_APPLIED
    own = [each for each in problems if each.condition == kind]
    own.sort(key=lambda each: each.reason not in KEEPS_ITS_SIZE)  # `resize` goes by the reason
    if details and details.pending_changes:
        message = f"{machine.name} changes at its next start: {', '.join(details.pending_changes)}"
        if details.why_not_hot_plugged:
            message += f" ({details.why_not_hot_plugged})"
        own.append(Problem(kind, MachineReason.RESTART_REQUIRED, message))
    if details and details.not_taken:
        message = f"the guest is not seen to use its new {' and '.join(details.not_taken)}"
        own.append(Problem(kind, MachineReason.NOT_TAKEN, message))
    if own:
        return condition(kind, False, own[0].reason, _joined(own))
    if conditions.find(machine.status.conditions, kind):
        return condition(kind, True, MachineReason.APPLIED)
    return None


def _has_probe(machine: Machine, desired: Desired, details: extension.Details | None) -> bool:
    if details and details.profile.HasField("probe"):
        return True
    if isinstance(desired.profile, Unknown):
        return not details and bool(conditions.find(machine.status.conditions, keys.GUEST_READY))
    return desired.profile.HasField("probe")


def _guest_ready(machine: Machine, state: str, details: extension.Details) -> Condition:
    kind = keys.GUEST_READY
    if state != "Running":
        return condition(kind, False, MachineReason(state), "the guest is not running")
    if details.readiness == details.READY:
        return condition(kind, True, MachineReason.PROBE_PASSED)
    if details.readiness == details.NOT_READY:
        return condition(kind, False, MachineReason.PROBE_FAILED, details.why_not_ready)
    # The runtime has just started. A fleet must not take that for a guest's failure.
    last = conditions.find(machine.status.conditions, kind)
    return last or condition(kind, False, MachineReason.PENDING, "the guest is not probed yet")


def _devices_ready(
    noun: str, entries: Sequence[S], listed: Mapping[str, object], problems: Sequence[Problem]
) -> Condition:
    kind = CONDITION_OF[noun]
    if own := [each for each in problems if each.condition == kind]:
        return condition(kind, False, REASON_OF[noun], _joined(own))
    unsettled = []
    for entry in entries:
        if entry.name not in listed:
            unsettled.append(f'{noun} "{entry.name}" is being detached')
        elif entry.state != "Attached":
            unsettled.append(f'{noun} "{entry.name}" is not attached yet')
    if unsettled:
        return condition(kind, False, MachineReason.PENDING, "; ".join(unsettled))
    return condition(kind, True, MachineReason.ATTACHED)


def _joined(problems: Iterable[Problem]) -> str:
    return "; ".join(problem.message for problem in problems)


def _devices(
    listed: Sequence[S],
    old: Sequence[S],
    desired: Mapping[str, Message | Unknown],
    in_spec: Iterable[Message],
    in_status: Iterable[Report],
    now: str,
) -> list[S]:
    """The entries of the listed devices, and of others for as long as the runtime shows them."""
    before = {each.name: each for each in old}
    sent = {each.name: each for each in in_spec}
    reported = {each.name: each for each in in_status}
    entries = []
    for entry in listed:
        wanted = desired[entry.name]
        last = before.get(entry.name)
        if entry.name not in sent:
            report = None
        elif isinstance(wanted, Unknown):
            report = reported.get(entry.name)
            if last and last.state == "Attached":
                entry = replace(entry, ref=last.ref)  # the spec may name a successor by now
        elif is_same_device(sent[entry.name], wanted):
            report = reported.get(entry.name)
        else:
            report = None  # what the VM has under that name is about to be replaced
        entries.append(_with_report(entry, report, last, now))
    going = [each for each in old if each.name in reported and each.name not in desired]
    return entries + going


def _with_report(entry: S, report: Report | None, last: S | None, now: str) -> S:
    state = "Attached" if report and report.state else "Pending"
    handle = report.handle if report else ""
    if last and last.state == state:
        # A runtime that has just restarted may not have found the handle again.
        handle = handle or last.handle
        since = last.last_state_transition_time
    else:
        since = now
    return replace(entry, state=state, handle=handle, last_state_transition_time=since)
