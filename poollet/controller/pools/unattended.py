"""Speaks for the Machines whose agent can't: their pool is silent, or does not exist."""

import structlog

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import (
    AGENT_FINALIZER,
    UNKNOWN,
    Machine,
    MachinePool,
    pool_label,
)
from poollet.api.conditions import Condition
from poollet.api.meta import Key
from poollet.api.reasons import MachineReason
from poollet.controller.framework.builder import is_gone
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_pool
from poollet.controller.framework.liveness import Liveness, PoolState
from poollet.kube.writes import set_finalizer

log = structlog.get_logger()


class UnattendedMachines:
    """An agent that returns writes the status anew."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kube = cluster.kube
        self._liveness = cluster.shared(Liveness)
        self._pools = cluster.watch(MachinePool)
        on_pool = cluster.index(Machine, by_pool)
        cluster.for_kind(
            Machine, "unattended", self._reconcile, lambda c: self._is_unattended(c.subject)
        ).watches(
            MachinePool,
            lambda pool: on_pool.keys(pool.name),
            lambda c: is_gone(c) or c.subject.is_silent,
        )

    async def _reconcile(self, machine: Machine) -> float | None:
        if not self._is_unattended(machine):
            return None
        if self._pools.get(Key("", machine.pool)):
            if await self._liveness.state_of(machine.pool) is PoolState.SILENT:
                await self._mark_unknown(machine)
            return None
        if AGENT_FINALIZER not in machine.metadata.finalizers and not machine.status.machine_id:
            await self._mark_pool_not_found(machine)
            return None
        if delay := await self._liveness.time_left_of_deleted(pool_label(machine.pool)):
            return delay
        if not machine.deleting:
            await self._mark_unknown(machine)
        elif not await self._kube.get(MachinePool, Key("", machine.pool)):
            log.warning("its pool was deleted and its agent is silent, so it goes without them")
            await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=False)
        return None

    async def _mark_unknown(self, machine: Machine) -> None:
        message = f"the agent of pool {machine.pool} is silent, so nobody knows how it is"
        if machine.deleting:
            message = (
                f"its deletion waits for the silent agent of pool {machine.pool}. "
                f"If that host is off, say so by `poollet fence {machine.pool}`"
            )
        reported = Condition(
            type=READY, status="Unknown", reason=MachineReason.POOL_OFFLINE, message=message
        )
        state = UNKNOWN if machine.status.state == "Running" else machine.status.state
        await self._cluster.set_ready(machine, state, reported)

    async def _mark_pool_not_found(self, machine: Machine) -> None:
        if machine.status.state == "Pending":
            message = f"there is no MachinePool {machine.pool}: join it, or correct machinePoolRef"
            ready = conditions.condition(READY, False, MachineReason.POOL_NOT_FOUND, message)
            await self._cluster.set_ready(machine, "Pending", ready)

    def _is_unattended(self, machine: Machine) -> bool:
        pool = self._pools.get(Key("", machine.pool))
        return bool(machine.pool) and (not pool or pool.is_silent)
