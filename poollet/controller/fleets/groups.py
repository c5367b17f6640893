"""A MachineGroup's Machines, NICs and Volumes."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine, MachinePool
from poollet.api.fleets import GroupStatus, MachineGroup, MemberStatus, member_number
from poollet.api.meta import Key, Object, timestamp
from poollet.api.networks.networking import NetworkInterface
from poollet.api.operations.evictions import LEAVES_DISKS, hook_failure, is_leaving
from poollet.api.reasons import FleetReason
from poollet.api.storage import Volume
from poollet.base.errors import Stale
from poollet.controller.fleets.availability import Availability
from poollet.controller.fleets.group_steps import GroupStep, is_retired, is_up_to_date, next_step
from poollet.controller.fleets.members import (
    Device,
    devices_of,
    followed,
    is_wanted,
    lasting_devices,
    mismatch,
    new_member,
    remembered,
)
from poollet.controller.fleets.validation import eviction_awaits, validation_error_of
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.parents import Outcome, Parents
from poollet.kube.client import Scope

_WHILE_INVALID = 30.0  # seconds until the next look


class Groups:
    """The controller of MachineGroups."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        kinds = dict.fromkeys((Machine, NetworkInterface, Volume), Scope())
        self._groups = Parents(cluster, "group", MachineGroup, kinds, self._handle)
        self._pools = cluster.watch(MachinePool)
        self._groups.controller.watches(
            MachinePool, lambda _: self._groups.parents.objects, changes(lambda p: p.is_silent)
        )

    async def _handle(self, group: MachineGroup, owned: list[Object]) -> Outcome:
        machines = [each for each in owned if isinstance(each, Machine)]
        members = {n: each for each in machines if (n := member_number(each)) is not None}
        state = Availability(
            machines, self._pools.objects, group.spec.min_ready_seconds, time.time()
        )
        step = next_step(group, members, state)
        present = [each for each in owned if isinstance(each, Device)]
        devices, misfit = _devices(group, members, present)
        as_they_are = {each.uid: each for each in present}
        if any(each != as_they_are.get(each.uid) for each in devices):
            # No member is taken for a template that the API may yet refuse.
            step.to_delete = [each for each in step.to_delete if not is_wanted(group, each)]
        if step.to_change or step.to_delete:
            await self._confirm_who_leaves(group, machines)
        new = [new_member(group, number) for number in step.to_make]
        error = misfit or await self._validation_error(group, step, new)
        if error:  # only drains go on
            new = []
            step = GroupStep(to_change=step.to_change)
            devices = present
        kept = {each.uid: each for each in (*machines, *step.to_change)}
        for each in step.to_delete:
            del kept[each.uid]
        refusal = self._groups.refusals.get(group.key, "")
        status = _status(group, members, state, step, error or refusal)
        again_in = _WHILE_INVALID if error else state.changes_in
        return Outcome([*devices, *kept.values(), *new], status, again_in=again_in)

    async def _confirm_who_leaves(self, group: MachineGroup, cached: Sequence[Machine]) -> None:
        """The cache may not show the member that the last step took."""
        scope = Scope(group.key.namespace, labels=str(group.spec.selector))
        listed, _ = await self._cluster.kube.list(Machine, scope)
        staying = {each.uid for each in cached if not is_leaving(each)}
        if any(each.uid in staying and is_leaving(each) for each in listed):
            raise Stale(f"a member of {group} has begun to leave")

    async def _validation_error(
        self, group: MachineGroup, step: GroupStep, new: Sequence[Machine]
    ) -> str:
        error = await validation_error_of(group.spec, self._cluster, is_group=True)
        for machine in new:
            error = error or await eviction_awaits(self._cluster.kube, machine)
        for machine in step.to_delete:
            pool = self._pools.get(Key("", machine.pool))
            is_other_agent = pool and not pool.has_our_runtime
            if is_other_agent and LEAVES_DISKS in machine.metadata.annotations:
                error = error or f"pool {machine.pool} would lose the local disks of {machine.name}"
            error = error or _pinned_elsewhere(group, machine)
        return error


def _pinned_elsewhere(group: MachineGroup, machine: Machine) -> str:
    named = group.spec.template.spec.machine_pool_ref
    noted = group.status.member(machine.name)
    if not (named and noted and is_wanted(group, machine)) or noted.disks_in in ("", named.name):
        return ""
    return (
        f"the template names pool {named.name}, and the disks of {machine.name} are in "
        f"{noted.disks_in}: migrate it first"
    )


def _devices(
    group: MachineGroup, members: Mapping[int, Machine], present: Sequence[Device]
) -> tuple[list[Device], str]:
    """Those that are to be, and what can't be. All come at once, so that addresses are known."""
    devices: dict[tuple[type, str], Device] = {}
    for each in present:
        number = member_number(each) or 0
        is_abandoned = number >= group.spec.replicas and number not in members
        if not (is_abandoned and group.spec.when_scaled == "Delete"):
            devices[type(each), each.name] = each
    misfit = ""
    for number in range(group.spec.replicas):
        for wanted in devices_of(group, number):
            key = type(wanted), wanted.name
            if key in devices:
                misfit = misfit or mismatch(devices[key], wanted)
            devices[key] = followed(devices[key], wanted) if key in devices else wanted
    return list(devices.values()), misfit


def _status(
    group: MachineGroup,
    members: Mapping[int, Machine],
    state: Availability,
    step: GroupStep,
    error: str,
) -> GroupStatus:
    counted = [each for each in members.values() if not is_retired(group, each)]
    message = f"{len(state.available)} of {group.spec.replicas} members are available"
    failure = next(filter(None, map(hook_failure, counted)), "")
    if error:
        reason, message = FleetReason.INVALID, error
    elif failure:
        reason, message = FleetReason.HOOK_FAILED, failure
    elif step.waits_for:
        is_silent = any(each.uid in state.unheard_of for each in counted)
        reason = FleetReason.POOL_OFFLINE if is_silent else FleetReason.ROLLING
        message += f"; {step.waits_for}"
    else:
        reason = FleetReason.COMPLETE
    ready = conditions.tracked(group, READY, reason is FleetReason.COMPLETE, reason, message)
    if reason is FleetReason.POOL_OFFLINE:
        ready = replace(ready, status="Unknown")
    return GroupStatus(
        replicas=len(counted),
        ready_replicas=len(state.ready),
        available_replicas=len(state.available),
        updated_replicas=sum(is_up_to_date(group, each) for each in counted),
        selector=str(group.spec.selector),
        observed_generation=group.metadata.generation,
        conditions=conditions.merged(group.status.conditions, [ready], timestamp()),
        members=_memory(group, members),
        devices=lasting_devices(group),
    )


def _memory(group: MachineGroup, members: Mapping[int, Machine]) -> list[MemberStatus]:
    """A member that was scaled away is forgotten, unless its return must know something."""
    wanted = set(map(group.member_name, range(group.spec.replicas)))
    noted = {
        each.name: each
        for each in group.status.members
        if each.name in wanted or each.disks_in or each.was_fenced
    }
    for machine in members.values():
        noted[machine.name] = remembered(machine, noted.get(machine.name))
    return sorted(noted.values(), key=lambda each: (len(each.name), each.name))
