"""Holds a fleet's deleted Machine until its hook has passed, and its disks are decided on."""

from typing import Any

from msgspec.structs import replace

from poollet.api.compute import CORDON, Machine, MachinePool
from poollet.api.core import Namespace
from poollet.api.fleets import MachineGroup
from poollet.api.leaving import (
    ASKS_TO_STOP,
    DISCARD_DISKS,
    FLEET_FINALIZER,
    LEAVES_DISKS,
    LEAVING,
    Leave,
    drained_pool,
    has_taken_leave,
    leave_of,
)
from poollet.api.meta import Key
from poollet.api.trash import SKIP_TRASH
from poollet.base.errors import Stale
from poollet.controller.cluster import Cluster, by_namespace
from poollet.controller.fleets.members import has_disks, is_wanted, remembered
from poollet.controller.fleets.owners import OWNER_KINDS, Owner, Owners
from poollet.kube.informer import Change, Index
from poollet.kube.kinds import is_kind_going
from poollet.kube.writes import set_finalizer

_DELETION = "deletion"  # the request of its leave


class Removals:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._wake = cluster.queue("removal", self._reconcile, group_of=by_namespace).enqueue
        self._asking: Index[Machine] = Index(_asked_by)
        self._owners = Owners(cluster, self._owner_changed)
        cluster.watch(MachinePool, self._pool_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)

    async def _reconcile(self, key: Key) -> None:
        machine = self._machines.get(key)
        if not machine:
            return
        owner = self._owners.owner_of(machine)
        if not owner or owner.deleting:
            await self._release(machine)
        elif not machine.deleting:
            machine = await self._annotate(machine, await self._of_drain(machine, owner))
            await set_finalizer(self._kube, machine, FLEET_FINALIZER, held=is_held(owner))
        elif FLEET_FINALIZER in machine.metadata.finalizers:
            await self._see_off(machine, owner)

    async def _of_drain(self, machine: Machine, owner: Owner) -> dict[str, str | None]:
        """A drain's request ends with its cordon, or once the Machine is elsewhere."""
        request = machine.metadata.annotations.get(ASKS_TO_STOP)
        if request and not await self._is_draining(machine, drained_pool(request)):
            request = None
        leave = leave_of(machine)
        if not leave or (leave.occasion == "stop" and leave.request != request):
            return {ASKS_TO_STOP: request, LEAVING: None}
        return {ASKS_TO_STOP: request, LEAVING: str(replace(leave, hook=owner.spec.before_removal))}

    async def _is_draining(self, machine: Machine, pool_name: str) -> bool:
        """The cache may not show the cordon yet."""
        pool = await self._kube.get(MachinePool, Key("", pool_name))
        is_cordoned = pool is not None and any(each.key == CORDON for each in pool.spec.taints)
        return is_cordoned and machine.pool == pool_name

    async def _see_off(self, machine: Machine, owner: Owner) -> None:
        if await self._is_namespace_going(machine):
            await self._let_go_for_good(machine)
            return
        returns = isinstance(owner, MachineGroup) and is_wanted(owner, machine)
        leave = Leave(
            request=_DELETION,
            occasion="replace" if returns else "delete",
            hook=owner.spec.before_removal,
        )
        changes: dict[str, str | None] = {LEAVING: str(leave)} if leave.hook else {LEAVING: None}
        if returns and DISCARD_DISKS not in machine.metadata.annotations:
            changes[SKIP_TRASH] = "true"
        machine = await self._annotate(machine, changes)
        if leave.hook and not has_taken_leave(machine):
            return
        if isinstance(owner, MachineGroup):
            if LEAVES_DISKS in machine.metadata.annotations and not _has_heir(machine, owner):
                await self._kube.require_latest(owner)
                machine = await self._annotate(machine, {LEAVES_DISKS: None})
            noted = owner.status.member(machine.name)
            if noted != remembered(machine, noted):
                return  # the group must know where its disks are before the Machine is gone
        await set_finalizer(self._kube, machine, FLEET_FINALIZER, held=False)

    async def _release(self, machine: Machine) -> None:
        """Its fleet is gone or going, or has let it go."""
        if not _is_concerned(machine):
            return
        named = machine.controller
        if named and (kind := OWNER_KINDS.get(named.kind)):
            if await is_kind_going(self._kube, kind):  # a slip like that must cost no data
                await set_finalizer(self._kube, machine, FLEET_FINALIZER, held=False)
                return
            live = await self._kube.get(kind, machine.neighbour(named.name))
            if live and machine.is_controlled_by(live) and not live.deleting:
                raise Stale(f"{live} is not in the cache yet")
        await self._let_go_for_good(machine)

    async def _let_go_for_good(self, machine: Machine) -> None:
        machine = await self._annotate(machine, {LEAVES_DISKS: None, LEAVING: None})
        await set_finalizer(self._kube, machine, FLEET_FINALIZER, held=False)

    async def _is_namespace_going(self, machine: Machine) -> bool:
        namespace = await self._kube.get(Namespace, Key("", machine.key.namespace))
        return namespace is not None and namespace.deleting

    async def _annotate(self, machine: Machine, wanted: dict[str, str | None]) -> Machine:
        if all(machine.metadata.annotations.get(key) == text for key, text in wanted.items()):
            return machine
        return await self._kube.patch(machine, {"metadata": {"annotations": wanted}})

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._asking.update(change)
        if _is_concerned(change.subject) or (change.subject.controller and not change.before):
            self._wake(change.subject.key)

    def _owner_changed(self, change: Change[Any]) -> None:
        owner = change.subject
        has_other_hook = not change.before or (
            change.before.spec.before_removal != owner.spec.before_removal
        )
        is_going = change.what != "present" or owner.deleting
        if has_other_hook or is_held(owner):
            for machine in self._owners.machines_of(owner):
                if has_other_hook or is_going or machine.deleting:
                    self._wake(machine.key)

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        for machine in self._asking[change.subject.name]:
            self._wake(machine.key)


def is_held(owner: Owner) -> bool:
    """Whether its Machines need the finalizer."""
    return isinstance(owner, MachineGroup) or owner.spec.before_removal is not None


def _has_heir(machine: Machine, group: MachineGroup) -> bool:
    """Whether it has local disks that the next of its name is to get."""
    is_discarded = machine.metadata.annotations.get(DISCARD_DISKS) == "true"
    may_return = is_wanted(group, machine) or group.spec.when_scaled == "Retain"
    return has_disks(group, machine) and may_return and not is_discarded


def _is_concerned(machine: Machine) -> bool:
    has_mark = not {ASKS_TO_STOP, LEAVING, LEAVES_DISKS}.isdisjoint(machine.metadata.annotations)
    return has_mark or FLEET_FINALIZER in machine.metadata.finalizers


def _asked_by(machine: Machine) -> list[str]:
    request = machine.metadata.annotations.get(ASKS_TO_STOP)
    return [drained_pool(request)] if request else []
