"""A Machine's status."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from iri import keys
from iri.identity import Message, is_same_device
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api import conditions
from poollet.api.compute import (
    Machine,
    MachineStatus,
    NicEntry,
    NicStatus,
    VolumeEntry,
    VolumeEntryStatus,
)
from poollet.api.conditions import Condition, condition
from poollet.api.meta import Ref
from poollet.machine.problems import CONDITION_OF, REASON_OF, Problem
from poollet.machine.resolve import Desired, Unknown
from poollet.machine.scope import state_of

S = TypeVar("S", NicStatus, VolumeEntryStatus)


def status_of(
    machine: Machine,
    desired: Desired,
    vm: iri.Machine | None,
    runtime_name: str,
    found: Sequence[Problem],
    now: str,
) -> MachineStatus:
    old, spec, seen = machine.status, machine.spec, vm or iri.Machine()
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
    return MachineStatus(
        state=state,
        machine_id=f"{runtime_name}://{vm.metadata.id}" if vm else old.machine_id,
        observed_generation=machine.metadata.generation,
        conditions=conditions.merged(old.conditions, current, now),
        volumes=volumes,
        network_interfaces=nics,
    )


def deleting_status(machine: Machine, state: str, problem: Problem, now: str) -> MachineStatus:
    ready = condition(keys.READY, state == "Running", problem.reason, problem.message)
    merged = conditions.merged(machine.status.conditions, [ready], now)
    return replace(machine.status, state=state, conditions=merged)


def _ready(state: str, problems: Sequence[Problem]) -> Condition:
    if state != "Pending":  # once it has started, a device's trouble is not the Machine's
        problems = [each for each in problems if each.condition == keys.READY]
    reason = problems[0].reason if problems else state
    return condition(keys.READY, state == "Running", reason, _joined(problems))


def _devices_ready(
    noun: str, entries: Sequence[S], listed: Mapping[str, object], problems: Sequence[Problem]
) -> Condition:
    kind = CONDITION_OF[noun]
    if own := [each for each in problems if each.condition == kind]:
        return condition(kind, False, REASON_OF[noun], _joined(own))
    unsettled = [
        f'{noun} "{each.name}" is {"not attached yet" if each.name in listed else "being detached"}'
        for each in entries
        if each.state != "Attached" or each.name not in listed
    ]
    if unsettled:
        return condition(kind, False, "Pending", "; ".join(unsettled))
    return condition(kind, True, "Attached")


def _joined(problems: Iterable[Problem]) -> str:
    return "; ".join(problem.message for problem in problems)


def _devices(
    listed: Sequence[S],
    old: Sequence[S],
    desired: Mapping[str, Message | Unknown],
    in_spec: Iterable[Message],
    in_status: Iterable[iri.VolumeStatus | iri.NetworkInterfaceStatus],
    now: str,
) -> list[S]:
    """An entry stays for as long as the runtime shows its device."""
    before = {each.name: each for each in old}
    sent, reported = {each.name: each for each in in_spec}, {each.name: each for each in in_status}
    entries = []
    for entry in listed:
        name, wanted = entry.name, desired[entry.name]
        last = before.get(name)
        if isinstance(wanted, Unknown) and name in sent and last and last.state == "Attached":
            entry = replace(entry, ref=last.ref)  # it may name a successor that is not ready
        is_it = name in sent and (isinstance(wanted, Unknown) or is_same_device(sent[name], wanted))
        report = reported.get(name) if is_it else None
        state = "Attached" if report and report.state else "Pending"
        same = last is not None and last.state == state
        entries.append(
            replace(
                entry,
                state=state,
                # A runtime that has just restarted may not have found the handle again.
                handle=(report.handle if report else "") or (last.handle if last and same else ""),
                last_state_transition_time=last.last_state_transition_time
                if last and same
                else now,
            )
        )
    return entries + [each for each in old if each.name in reported and each.name not in desired]
