"""Pools that fall silent, and pools that are to be emptied."""

import structlog
from msgspec.structs import replace

from poollet.api import conditions
from poollet.api.compute import Machine, MachinePool, Taint
from poollet.api.conditions import TrackedCondition
from poollet.api.meta import Key, timestamp
from poollet.controller.cluster import Cluster
from poollet.controller.heartbeats import Heartbeats
from poollet.kube.informer import Change, Index
from poollet.kube.writes import write_status

log = structlog.get_logger()


class Silence:
    """Marks a pool Offline whose agent has fallen silent."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._controller = cluster.controller("pool", self._reconcile)
        self._heartbeats = Heartbeats(cluster)
        self._pools = cluster.watch(MachinePool, self._pool_changed)

    async def _reconcile(self, name: str) -> float | None:
        pool = self._pools.get(Key("", name))
        if not pool or is_unknown(pool):
            self._heartbeats.forget(name)
            return None
        if rest := await self._heartbeats.time_left(name):
            return rest
        message = "its Lease has lapsed, so it gets no new Machines; its guests may well run on"
        unknown = TrackedCondition(
            type="Ready",
            status="Unknown",
            reason="LeaseLapsed",
            message=message,
            last_update_time=timestamp(),
        )
        merged = conditions.merged(pool.status.conditions, [unknown], timestamp())
        await write_status(
            self._kube, pool, replace(pool.status, state="Offline", conditions=merged)
        )
        log.warning(message)
        return None

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        self._controller.enqueue(change.subject.name)


class Eviction:
    def __init__(self, cluster: Cluster) -> None:
        self._kube, self._events = cluster.kube, cluster.events
        self._on_pool: Index[Machine] = Index(lambda machine: [machine.pool])
        self._controller = cluster.controller("eviction", self._reconcile)
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)

    async def _reconcile(self, key: Key) -> None:
        if not (machine := self._machines.get(key)) or machine.deleting:
            return
        pool = Key("", machine.pool)
        if evicting(self._pools.get(pool), machine) and (
            taint := evicting(await self._kube.get(MachinePool, pool), machine)
        ):
            await self._kube.delete(machine, unchanged=True)
            message = f"deleted, as pool {machine.pool} has the NoExecute taint {taint.key}"
            log.warning(message)
            self._events.record(machine, "Evicted", message, warning=True)

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        for machine in self._on_pool[change.subject.name] if change.subject.spec.taints else ():
            self._controller.enqueue(machine.key)

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._on_pool.update(change)
        if evicting(self._pools.get(Key("", change.subject.pool)), change.subject):
            self._controller.enqueue(change.subject.key)


def is_unknown(pool: MachinePool) -> bool:
    ready = conditions.find(pool.status.conditions, "Ready")
    return ready is not None and ready.status == "Unknown"


def evicting(pool: MachinePool | None, machine: Machine) -> Taint | None:
    taints = (each for each in (pool.spec.taints if pool else ()) if each.effect == "NoExecute")
    return next((each for each in taints if not machine.tolerates(each)), None)
