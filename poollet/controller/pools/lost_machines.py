"""What becomes of the Machines of a fenced pool."""

import hashlib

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
from poollet.api.failover import Failover, failover_of
from poollet.api.meta import Key, Ref
from poollet.api.operations.evictions import FLEET_FINALIZER
from poollet.api.operations.migrations import MachineMigration
from poollet.api.operations.restores import STARTS_FROM, BackupRef, MachineRestore, RestoreSpec
from poollet.api.reasons import MachineReason
from poollet.base.errors import Stale
from poollet.controller.failover.destinations import Destinations, why_tied_to_its_host
from poollet.controller.framework.capacity import Capacity
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_machine, open_by_machine
from poollet.controller.framework.liveness import Liveness, PoolState
from poollet.controller.scheduling import handover
from poollet.controller.scheduling.placement import NoPoolFits
from poollet.kube.client import named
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
        self._destinations = cluster.shared(Destinations)
        self._migrations = cluster.index(MachineMigration, open_by_machine)
        self._restores = cluster.index(MachineRestore, by_machine)

        def lost_with(pool: MachinePool) -> list[Key]:
            is_fenced = FENCED in pool.metadata.annotations
            return [m.key for m in self._destinations.machines_of(pool.name)] if is_fenced else []

        # One at a time, or two could be given the same capacity.
        cluster.for_kind(Machine, "lost", self._reconcile, self._may_be_lost, workers=1).watches(
            MachinePool, lost_with
        ).watches(MachineRestore, lambda each: [each.machine_key], lambda c: c.subject.spec.recover)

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
        if self._waits_for_a_person(machine):
            await self._mark_as_waiting(machine)
        elif why := await self._why_it_stays(machine):
            if _is_being_taken(machine):
                machine = await handover.withdraw(self._kube, machine)
            await self._mark_lost(machine, why)
        elif not self._is_being_recovered(machine) and self._destinations.would_be_replaced(
            machine
        ):
            await self._kube.delete(machine, unchanged=True)
        elif why := await self._start_elsewhere(machine):
            await self._mark_lost(machine, why)
            return _LOOK_AGAIN
        return None

    async def _why_it_stays(self, machine: Machine) -> str:
        if self._is_being_recovered(machine):
            return ""
        tie = why_tied_to_its_host(machine)
        if not tie or self._destinations.would_be_replaced(machine):
            return ""
        is_automatic = failover_of(machine) is Failover.FROM_BACKUP and machine.local_disks
        if is_automatic and await self._order_recovery(machine):
            return "it is being recovered from its newest backup"
        recover = (
            f", `poollet recover {machine.name}` from a backup," if machine.local_disks else ","
        )
        return f"{tie}: bring the host back{recover} or delete the Machine"

    def _waits_for_a_person(self, machine: Machine) -> bool:
        is_meant = failover_of(machine) is not Failover.NONE or self._is_being_recovered(machine)
        is_by_switch = self._liveness.was_switched_off(machine.pool)
        return is_by_switch and not (is_meant or _is_being_taken(machine))

    async def _mark_as_waiting(self, machine: Machine) -> None:
        way_out = f"recover {machine.name}" if machine.local_disks else f"fence {machine.pool}"
        message = (
            f"the host of pool {machine.pool} was switched off, and {machine.name} does not ask "
            f"for failover: switch it on again, or run `poollet {way_out}`"
        )
        ready = conditions.condition(READY, False, MachineReason.HOST_OFF, message)
        await self._cluster.set_ready(machine, UNKNOWN, ready)

    def _is_being_recovered(self, machine: Machine) -> bool:
        name = machine.metadata.annotations.get(STARTS_FROM)
        restores = (each for each in self._restores[machine.key] if each.name == name)
        return any(
            each.spec.recover and not (each.is_over or each.status.cancelled or each.status.pool)
            for each in restores
        )

    async def _order_recovery(self, machine: Machine) -> bool:
        """Once for each fence, as a later try would come as a surprise. Gives if it goes on."""
        snapshot = self._destinations.newest_backup(machine)
        fence = f"{machine.uid} {machine.pool} {self._liveness.last_renewal(machine.pool)}"
        suffix = hashlib.sha256(fence.encode()).hexdigest()[:6]
        key = machine.neighbour(f"{machine.name[:200].rstrip('.-')}-recovery-{suffix}")
        for ordered in self._restores[machine.key]:
            if ordered.key == key:
                return not ordered.is_over
        if not (snapshot and snapshot.spec.backup):
            return False
        backup = BackupRef(target_ref=snapshot.spec.backup.target_ref, id=snapshot.id)
        spec = RestoreSpec(machine_ref=Ref(name=machine.name), backup=backup, recover=True)
        await self._kube.create(MachineRestore(metadata=named(key), spec=spec))
        return True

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
        return await self._destinations.choose(machine, self._capacity.ledgers.values())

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
