"""The next step of a MachineGroup. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.fleets import MachineGroup
from poollet.api.operations.evictions import (
    LEAVES_DISKS,
    SCALED_AWAY,
    is_leaving,
    is_lost,
    may_be_evicted,
    was_scaled_away,
)
from poollet.controller.fleets.availability import Availability, let_go, with_eviction
from poollet.controller.fleets.members import has_disks
from poollet.controller.fleets.naming import TEMPLATE_HASH, template_hash


@dataclass
class GroupStep:
    """The members to make, change and delete now."""

    to_make: list[int] = field(default_factory=list)
    to_change: list[Machine] = field(default_factory=list)
    to_delete: list[Machine] = field(default_factory=list)
    waits_for: str = ""  # empty if the group is complete


def next_step(
    group: MachineGroup, members: Mapping[int, Machine], state: Availability
) -> GroupStep:
    """A rollout takes a member only while all others are available, and no drain waits."""
    wanted = {number: each for number, each in members.items() if number < group.spec.replicas}
    step = GroupStep(to_make=_missing(group, wanted, state) + _keepers(group, members))
    step.to_delete = [each for each in wanted.values() if _has_returned(each)]
    available = state.available & {each.uid for each in wanted.values()}
    spare = len(available) - (group.spec.replicas - group.spec.max_unavailable)
    step.to_change = let_go(wanted.values(), group.spec, available, spare)

    extra = [members[number] for number in sorted(members.keys() - wanted.keys())]
    extra = [each for each in extra if not is_retired(group, each)]
    if extra:
        _scale_down(group, extra[-1], step)
    elif not (step.to_make or step.to_change or step.to_delete):
        step.to_delete = _to_replace(group, wanted, state)
    step.waits_for = step.waits_for or _what_it_waits_for(group, wanted, state)
    return step


def is_up_to_date(group: MachineGroup, machine: Machine) -> bool:
    return machine.metadata.labels.get(TEMPLATE_HASH) == template_hash(group.spec)


def is_retired(group: MachineGroup, machine: Machine) -> bool:
    """Whether it is only there to keep the local disks of a member that was scaled away."""
    is_off = machine.spec.power == "Off" and machine.status.state != "Running"
    return is_off and was_scaled_away(machine) and _must_stay(group, machine)


def _missing(group: MachineGroup, members: Mapping[int, Machine], state: Availability) -> list[int]:
    """One that was there before waits for no other, which may need it for a quorum."""
    known = {each.name for each in group.status.members}
    missing = []
    is_its_turn = True
    for number in range(group.spec.replicas):
        member = members.get(number)
        if not member and (is_its_turn or group.member_name(number) in known):
            missing.append(number)
        if not (group.spec.start_at_once or (member and member.uid in state.available)):
            is_its_turn = False
    return missing


def _keepers(group: MachineGroup, members: Mapping[int, Machine]) -> list[int]:
    """Local disks always have a Machine, even if theirs was deleted as it was scaled away."""
    numbers = (each.number for each in group.status.members if each.disks_in)
    return [each for each in numbers if each >= group.spec.replicas and each not in members]


def _scale_down(group: MachineGroup, last: Machine, step: GroupStep) -> None:
    step.waits_for = f"{last.name} is leaving"
    if last.deleting:
        return
    if not _must_stay(group, last):
        step.to_delete.append(last)
    elif not was_scaled_away(last):
        step.to_change.append(with_eviction(last, group.spec, SCALED_AWAY, "delete"))
    elif may_be_evicted(last):
        step.to_change.append(replace(last, spec=replace(last.spec, power="Off")))


def _to_replace(
    group: MachineGroup, members: Mapping[int, Machine], state: Availability
) -> list[Machine]:
    """An old member that is down goes first, so that going back mends a bad template."""
    last_first = [members[number] for number in sorted(members, reverse=True)]
    down = [each for each in last_first if each.uid not in state.available]
    if any(is_up_to_date(group, each) or _is_spoken_for(each, state) for each in down):
        return []
    outdated = [each for each in down or last_first if not is_up_to_date(group, each)]
    return outdated[:1]


def _is_spoken_for(machine: Machine, state: Availability) -> bool:
    """One that is off may be so for its host's repair, where the next would start at once."""
    is_unknown = machine.uid in state.unheard_of or is_lost(machine)
    return is_leaving(machine) or machine.spec.power == "Off" or is_unknown


def _must_stay(group: MachineGroup, machine: Machine) -> bool:
    keeps_them = group.spec.when_scaled == "Retain" and LEAVES_DISKS in machine.metadata.annotations
    return has_disks(group, machine) and keeps_them and not machine.deleting


def _has_returned(machine: Machine) -> bool:
    """It is wanted again after its hook has seen it off, so it starts anew."""
    return was_scaled_away(machine) and not (machine.deleting or is_lost(machine))


def _what_it_waits_for(
    group: MachineGroup, members: Mapping[int, Machine], state: Availability
) -> str:
    for number in range(group.spec.replicas):
        member = members.get(number)
        name = group.member_name(number)
        if not member:
            return f"{name} is yet to be made"
        if is_lost(member):
            return f"{name} is lost with its host"
        if member.uid in state.unheard_of:
            return f"nobody knows of {name}, whose host is silent"
        if is_leaving(member):
            return f"{name} is leaving"
        if member.spec.power == "Off":
            return f"{name} is powered off"
        if member.uid not in state.available:
            return f"{name} is not available yet"
    outdated = [each.name for each in members.values() if not is_up_to_date(group, each)]
    return f"{len(outdated)} are yet to be replaced" if outdated else ""
