"""What becomes of the Machines of a fenced pool."""

import structlog

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import (
    AGENT_FINALIZER,
    FENCED,
    UNKNOWN,
    Machine,
    MachinePool,
)
from poollet.api.operations.evictions import FLEET_FINALIZER, LEAVES_DISKS
from poollet.api.operations.migrations import MachineMigration
from poollet.api.reasons import MachineReason
from poollet.api.trash import UNDELETES
from poollet.base.errors import Stale
from poollet.controller.fleets.owners import Owners
from poollet.controller.framework.capacity import Capacity
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_pool, open_by_machine
from poollet.controller.framework.liveness import Liveness, PoolState
from poollet.controller.scheduling import handover
from poollet.controller.scheduling.constraints import Constraints
from poollet.controller.scheduling.placement import NoPoolFits, relocate
from poollet.kube.informer import Change
from poollet.kube.writes import set_finalizer

log = structlog.get_logger()

_LOOK_AGAIN = 3.0  # seconds


class LostMachines:
    """Starts each elsewhere, has its fleet replace it, or says that it is lost."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kube = cluster.kube
        self._events = cluster.events
        self._liveness = cluster.shared(Liveness)
        self._capacity = cluster.shared(Capacity)
        self._constraints = cluster.shared(Constraints)
        self._owners = cluster.shared(Owners)
        self._migrations = cluster.index(MachineMigration, open_by_machine)
        on_pool = cluster.index(Machine, by_pool)
        # One at a time, or two could be given the same capacity.
        cluster.for_kind(Machine, "lost", self._reconcile, self._may_be_lost, workers=1).watches(
            MachinePool,
            lambda pool: on_pool.keys(pool.name) if FENCED in pool.metadata.annotations else [],
        )

    async def _reconcile(self, machine: Machine) -> float | None:
        if any(each.is_under_way for each in self._migrations[machine.key]):
            return _LOOK_AGAIN  # that decides first where the VM is
        state = await self._liveness.state_of(machine.pool)
        if state is not PoolState.FENCED:
            if _is_being_taken(machine):
                await handover.withdraw(self._kube, machine)
            may_yet_be = state is PoolState.SILENT and self._liveness.has_fence_mark(machine.pool)
            return _LOOK_AGAIN if may_yet_be else None
        if machine.deleting:
            await self._let_go(machine)
            return None
        why = _why_tied_to_its_host(machine) or await self._start_elsewhere(machine)
        if why and self._would_be_replaced(machine):
            await self._kube.delete(machine, unchanged=True)
        elif why:
            await self._mark_lost(machine, why)
        return _LOOK_AGAIN if why and not _why_tied_to_its_host(machine) else None

    async def _start_elsewhere(self, machine: Machine) -> str:
        """Gives why it can't."""
        pool = machine.next_pool if _is_being_taken(machine) else await self._choose_pool(machine)
        if isinstance(pool, NoPoolFits):
            return f"it waits for another: {pool.why}"
        fenced = machine.pool
        machine = await handover.announce(self._kube, machine, pool, MachineReason.FENCED)
        # An agent that has returned meanwhile either shows here, or has seen the announcement.
        if await self._liveness.state_of(fenced) is not PoolState.FENCED:
            raise Stale("its host has returned")
        machine = await handover.complete(self._kube, machine)
        message = f"pool {fenced} was fenced, so it starts in pool {pool}"
        log.warning(message)
        self._events.record(machine, MachineReason.FENCED, message, warning=True)
        return ""

    async def _choose_pool(self, machine: Machine) -> str | NoPoolFits:
        needs = await self._constraints.of(machine)
        return relocate(machine, needs, self._capacity.ledgers.values())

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
            await self._mark_lost(machine, "is being deleted")
            return
        for claimed in await handover.claims_of(self._kube, machine, machine.pool):
            await self._kube.patch(claimed, claimed.claim_patch(None, None))
        await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=False)

    async def _mark_lost(self, machine: Machine, why: str) -> None:
        message = f"{machine.name} is lost with the fenced pool {machine.pool}, and {why}"
        ready = conditions.condition(READY, False, MachineReason.HOST_LOST, message)
        await self._cluster.set_ready(machine, UNKNOWN, ready)

    def _may_be_lost(self, change: Change[Machine]) -> bool:
        return self._liveness.has_fence_mark(change.subject.pool) or _is_being_taken(change.subject)


def _is_being_taken(machine: Machine) -> bool:
    return machine.is_being_handed_away and machine.is_moving_for(MachineReason.FENCED)


def _why_tied_to_its_host(machine: Machine) -> str:
    """Only a VM that has a remote volume never starts without the API's word."""
    way_out = "bring the host back, or delete the Machine"
    for entry in machine.spec.volumes:
        if entry.local_disk or entry.empty_disk:
            return f'its disk "{entry.name}" is there: {way_out}'
    if UNDELETES in machine.metadata.annotations:
        return f"its VM is still in the trash there: {way_out}"
    has_remote = any(each.ref.name and each.state == "Attached" for each in machine.status.volumes)
    is_new = not machine.status.machine_id and bool(machine.spec.volumes)
    if not (has_remote or is_new):
        return f"that host would start it again by itself, as it has no Volume: {way_out}"
    return ""
