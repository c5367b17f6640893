"""Speaks for the Machines whose agent can't: their pool is silent, or does not exist."""

import structlog
from msgspec.structs import replace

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
from poollet.api.meta import Key, timestamp
from poollet.api.reasons import MachineReason
from poollet.controller.cluster import Cluster, by_namespace
from poollet.controller.pools.fences import Fences
from poollet.controller.pools.heartbeats import Heartbeats
from poollet.controller.pools.silence import is_unknown
from poollet.kube.informer import Change, Index
from poollet.kube.writes import set_finalizer, write_status

log = structlog.get_logger()


class UnattendedMachines:
    """An agent that returns writes the status anew."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._on_pool: Index[Machine] = Index(lambda machine: [machine.pool])
        self._wake = cluster.queue("unattended", self._reconcile, group_of=by_namespace).enqueue
        self._heartbeats = Heartbeats(cluster)
        self._fences = Fences(cluster)
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)

    async def _reconcile(self, key: Key) -> float | None:
        machine = self._machines.get(key)
        if not machine or not self._is_unattended(machine):
            return None
        if self._pools.get(Key("", machine.pool)):
            if not await self._fences.holds(machine.pool):
                await self._say_unknown(machine)
            return None
        if AGENT_FINALIZER not in machine.metadata.finalizers and not machine.status.machine_id:
            await self._say_pool_not_found(machine)
            return None
        if rest := await self._heartbeats.time_left_of_deleted(pool_label(machine.pool)):
            return rest
        if not machine.deleting:
            await self._say_unknown(machine)
        elif not await self._kube.get(MachinePool, Key("", machine.pool)):
            log.warning("its pool was deleted and its agent is silent, so it goes without them")
            await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=False)
        return None

    async def _say_unknown(self, machine: Machine) -> None:
        message = f"the agent of pool {machine.pool} is silent, so nobody knows how it is"
        if machine.deleting:
            message = (
                f"its deletion waits for the silent agent of pool {machine.pool}. "
                f"If that host is off, say so by `poollet fence {machine.pool}`"
            )
        said = Condition(
            type=READY, status="Unknown", reason=MachineReason.POOL_OFFLINE, message=message
        )
        state = UNKNOWN if machine.status.state == "Running" else machine.status.state
        await self._say(machine, state, said)

    async def _say_pool_not_found(self, machine: Machine) -> None:
        if machine.status.state == "Pending":
            message = f"there is no MachinePool {machine.pool}: join it, or correct machinePoolRef"
            await self._say(
                machine,
                "Pending",
                conditions.condition(READY, False, MachineReason.POOL_NOT_FOUND, message),
            )

    async def _say(self, machine: Machine, state: str, said: Condition) -> None:
        merged = conditions.merged(machine.status.conditions, [said], timestamp())
        status = replace(machine.status, state=state, conditions=merged)
        if await write_status(self._kube, machine, status) is not machine:
            self._events.record(machine, said.reason, said.message, warning=True)

    def _is_unattended(self, machine: Machine) -> bool:
        pool = self._pools.get(Key("", machine.pool))
        return bool(machine.pool) and (not pool or is_unknown(pool))

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        if change.what != "present" or is_unknown(change.subject):
            for machine in self._on_pool[change.subject.name]:
                self._wake(machine.key)

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._on_pool.update(change)
        if self._is_unattended(change.subject):
            self._wake(change.subject.key)
