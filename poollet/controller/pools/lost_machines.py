"""What becomes of the Machines of a fenced pool."""

import time

import structlog
from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import (
    AGENT_FINALIZER,
    FENCED,
    MOVING,
    UNKNOWN,
    Machine,
    MachineClass,
    MachinePool,
)
from poollet.api.leaving import FLEET_FINALIZER, LEAVES_DISKS
from poollet.api.meta import Key, timestamp
from poollet.api.migrations import MachineMigration
from poollet.api.profiles import PROFILE, MachineProfile
from poollet.api.reasons import MachineReason
from poollet.base.errors import Stale
from poollet.controller.cluster import Cluster
from poollet.controller.fleets.owners import Owners
from poollet.controller.pools.fences import Fences
from poollet.controller.pools.silence import is_unknown
from poollet.controller.scheduling import handover
from poollet.controller.scheduling.crowds import Crowds
from poollet.controller.scheduling.networks import MachineNetworks
from poollet.controller.scheduling.placement import NoPoolFits, images_of
from poollet.controller.scheduling.relocation import relocate
from poollet.kube.informer import Change, Index
from poollet.kube.writes import set_finalizer, write_status

log = structlog.get_logger()

# In seconds.
_LOOK_AGAIN = 3.0
_UNTIL_COUNTED = 5.0  # by then, a pool's status counts a Machine that was given to it


class LostMachines:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._fences = Fences(cluster)
        self._on_pool: Index[Machine] = Index(lambda machine: [machine.pool])
        self._migrating: Index[MachineMigration] = Index(
            lambda each: [each.status.machine_uid] if each.is_under_way else []
        )
        self._given: list[tuple[float, Machine]] = []
        # One at a time, or two could be given the same room.
        self._wake = cluster.queue("lost", self._reconcile, workers=1).enqueue
        self._classes = cluster.watch(MachineClass)
        self._profiles = cluster.watch(MachineProfile)
        self._owners = Owners(cluster)
        self._crowds = Crowds(cluster)
        self._networks = MachineNetworks(cluster)
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)
        cluster.watch(MachineMigration, self._migrating.update)

    async def _reconcile(self, key: Key) -> float | None:
        machine = self._machines.get(key)
        if not machine:
            return None
        if self._migrating[machine.uid]:  # that decides first where the VM is
            return _LOOK_AGAIN
        if not await self._fences.holds(machine.pool):
            if _is_being_taken(machine):
                await handover.withdraw(self._kube, machine)
            pool = self._pools.get(Key("", machine.pool))
            may_yet_hold = pool and is_unknown(pool) and self._fences.is_marked(machine.pool)
            return _LOOK_AGAIN if may_yet_hold else None
        if machine.deleting:
            await self._let_go(machine)
            return None
        why = _why_tied_to_its_host(machine) or await self._start_elsewhere(machine)
        if why and self._would_be_replaced(machine):
            await self._kube.delete(machine, unchanged=True)
        elif why:
            await self._say_lost(machine, why)
        return _LOOK_AGAIN if why and not _why_tied_to_its_host(machine) else None

    async def _start_elsewhere(self, machine: Machine) -> str:
        """Gives why it can't."""
        pool = machine.next_pool if _is_being_taken(machine) else await self._choose_pool(machine)
        if isinstance(pool, NoPoolFits):
            return f"it waits for another: {pool.why}"
        fenced = machine.pool
        machine = await handover.announce(self._kube, machine, pool, MachineReason.FENCED)
        # An agent that has returned meanwhile either shows here, or has seen the announcement.
        if not await self._fences.holds(fenced):
            raise Stale("its host has returned")
        machine = await handover.complete(self._kube, machine)
        self._given.append((time.monotonic(), machine))
        message = f"pool {fenced} was fenced, so it starts in pool {pool}"
        log.warning(message)
        self._events.record(machine, MachineReason.FENCED, message, warning=True)
        return ""

    async def _choose_pool(self, machine: Machine) -> str | NoPoolFits:
        networks = await self._networks.of(machine)
        recent = time.monotonic() - _UNTIL_COUNTED
        self._given = [(when, each) for when, each in self._given if when > recent]
        profile_name = machine.metadata.annotations.get(PROFILE, "")
        return relocate(
            machine,
            self._pools.objects.values(),
            self._classes.objects,
            [(each, each.pool) for _, each in self._given],
            images_of(machine, self._profiles.get(machine.neighbour(profile_name))),
            self._crowds.around(machine, {}),
            networks,
        )

    def _would_be_replaced(self, machine: Machine) -> bool:
        """By a fleet that can put the new one elsewhere. One with all its data in Ceph waits."""
        fleet = self._owners.owner_of(machine)
        if not (fleet and _why_tied_to_its_host(machine)):
            return False
        if LEAVES_DISKS in machine.metadata.annotations:  # only a user gives its data up
            return False
        pinned_to = fleet.spec.template.spec.machine_pool_ref
        return not pinned_to or pinned_to.name != machine.pool

    async def _let_go(self, machine: Machine) -> None:
        """Does for the agent what is left to do for a Machine that is being deleted."""
        if _is_being_taken(machine):
            machine = await handover.withdraw(self._kube, machine)
        if FLEET_FINALIZER in machine.metadata.finalizers:  # so that its fleet waits for no hook
            await self._say_lost(machine, "is being deleted")
            return
        for claimed in await handover.claims_of(self._kube, machine, machine.pool):
            await self._kube.patch(claimed, claimed.claim_patch(None, None))
        await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=False)

    async def _say_lost(self, machine: Machine, why: str) -> None:
        message = f"{machine.name} is lost with the fenced pool {machine.pool}, and {why}"
        said = conditions.condition(READY, False, MachineReason.HOST_LOST, message)
        merged = conditions.merged(machine.status.conditions, [said], timestamp())
        status = replace(machine.status, state=UNKNOWN, conditions=merged)
        if await write_status(self._kube, machine, status) is not machine:
            self._events.record(machine, said.reason, message, warning=True)

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        if FENCED in change.subject.metadata.annotations:
            for machine in self._on_pool[change.subject.name]:
                self._wake(machine.key)

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._on_pool.update(change)
        if self._fences.is_marked(change.subject.pool) or _is_being_taken(change.subject):
            self._wake(change.subject.key)


def _is_being_taken(machine: Machine) -> bool:
    moving = conditions.find(machine.status.conditions, MOVING)
    return machine.is_being_handed_away and bool(moving and moving.reason == MachineReason.FENCED)


def _why_tied_to_its_host(machine: Machine) -> str:
    """Only a VM that has a remote volume never starts without the API's word."""
    way_out = "bring the host back, or delete the Machine"
    for entry in machine.spec.volumes:
        if entry.local_disk or entry.empty_disk:
            return f'its disk "{entry.name}" is there: {way_out}'
    has_remote = any(each.ref.name and each.state == "Attached" for each in machine.status.volumes)
    is_new = not machine.status.machine_id and bool(machine.spec.volumes)
    if not (has_remote or is_new):
        return f"that host would start it again by itself, as it has no Volume: {way_out}"
    return ""
