"""Holds a fleet's deleted Machine until its hook has passed, and its disks are decided on."""

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.fleets import MachineGroup
from poollet.api.meta import Key
from poollet.api.operations.drains import DrainStep, PoolDrain
from poollet.api.operations.evictions import (
    ASKS_TO_STOP,
    DISCARD_DISKS,
    FLEET_FINALIZER,
    LEAVES_DISKS,
    LEAVING,
    Eviction,
    eviction_of,
    may_be_evicted,
)
from poollet.api.trash import SKIP_TRASH
from poollet.base.errors import Stale
from poollet.controller.fleets.members import has_disks, is_wanted, remembered
from poollet.controller.fleets.owners import OWNER_KINDS, Owner, Owners
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster
from poollet.kube.kinds import is_kind_going, is_namespace_going
from poollet.kube.writes import set_finalizer

_DELETION = "deletion"  # the request of its eviction


class Removals:
    """The controller of the finalizer and the evictions of fleets' Machines."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._owners = cluster.shared(Owners)
        self._drains = cluster.index(PoolDrain, _guests_to_stop)
        controller = cluster.for_kind(
            Machine,
            "removal",
            self._reconcile,
            lambda c: _is_concerned(c.subject) or (c.subject.controller and not c.before),
        ).watches(PoolDrain, _guests_to_stop)
        for kind in OWNER_KINDS.values():
            has_other_hook = changes(lambda owner: (owner.spec.before_removal, owner.deleting))
            controller.watches(kind, self._owners.keys_of_machines, has_other_hook)
            controller.watches(kind, self._deleted_machines_of)

    async def _reconcile(self, machine: Machine) -> None:
        owner = self._owners.owner_of(machine)
        if not owner or owner.deleting:
            await self._release(machine)
        elif not machine.deleting:
            machine = await self._annotate(machine, self._of_drain(machine, owner))
            await set_finalizer(self._kube, machine, FLEET_FINALIZER, held=is_held(owner))
        elif FLEET_FINALIZER in machine.metadata.finalizers:
            await self._see_off(machine, owner)

    def _of_drain(self, machine: Machine, owner: Owner) -> dict[str, str | None]:
        """A drain's request ends with the drain, or once that is done with the Machine."""
        request = machine.metadata.annotations.get(ASKS_TO_STOP)
        if request not in [drain.uid for drain in self._drains[machine.key]]:
            request = None
        eviction = eviction_of(machine)
        if not eviction or (eviction.occasion == "stop" and eviction.request != request):
            return {ASKS_TO_STOP: request, LEAVING: None}
        return {
            ASKS_TO_STOP: request,
            LEAVING: str(replace(eviction, hook=owner.spec.before_removal)),
        }

    async def _see_off(self, machine: Machine, owner: Owner) -> None:
        if await is_namespace_going(self._kube, machine.key.namespace):
            await self._let_go_for_good(machine)
            return
        returns = isinstance(owner, MachineGroup) and is_wanted(owner, machine)
        eviction = Eviction(
            request=_DELETION,
            occasion="replace" if returns else "delete",
            hook=owner.spec.before_removal,
        )
        changes: dict[str, str | None] = (
            {LEAVING: str(eviction)} if eviction.hook else {LEAVING: None}
        )
        if returns and DISCARD_DISKS not in machine.metadata.annotations:
            changes[SKIP_TRASH] = "true"
        machine = await self._annotate(machine, changes)
        if eviction.hook and not may_be_evicted(machine):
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

    async def _annotate(self, machine: Machine, wanted: dict[str, str | None]) -> Machine:
        if all(machine.metadata.annotations.get(key) == text for key, text in wanted.items()):
            return machine
        return await self._kube.patch(machine, {"metadata": {"annotations": wanted}})

    def _deleted_machines_of(self, owner: Owner) -> list[Key]:
        machines = self._owners.machines_of(owner) if is_held(owner) else ()
        return [each.key for each in machines if each.deleting]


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


def _guests_to_stop(drain: PoolDrain) -> list[Key]:
    entries = () if drain.is_over or drain.deleting else drain.status.machines
    return [each.key for each in entries if each.step in (DrainStep.COLD, DrainStep.STOPPING)]
