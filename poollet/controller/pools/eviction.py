"""Deletes the Machines that a pool's NoExecute taint does not let stay."""

import structlog

from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key, Taint
from poollet.controller.cluster import Cluster
from poollet.kube.informer import Change, Index

log = structlog.get_logger()


class Eviction:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._on_pool: Index[Machine] = Index(lambda machine: [machine.pool])
        self._queue = cluster.queue("eviction", self._reconcile)
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)

    async def _reconcile(self, key: Key) -> None:
        machine = self._machines.get(key)
        if not machine or machine.deleting:
            return
        pool = Key("", machine.pool)
        if not evicting(self._pools.get(pool), machine):
            return
        taint = evicting(await self._kube.get(MachinePool, pool), machine)  # a cache may be behind
        if taint:
            await self._kube.delete(machine, unchanged=True)
            message = f"deleted, as pool {machine.pool} has the NoExecute taint {taint.key}"
            log.warning(message)
            self._events.record(machine, "Evicted", message, warning=True)

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        if change.subject.spec.taints:
            for machine in self._on_pool[change.subject.name]:
                self._queue.enqueue(machine.key)

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._on_pool.update(change)
        if evicting(self._pools.get(Key("", change.subject.pool)), change.subject):
            self._queue.enqueue(change.subject.key)


def evicting(pool: MachinePool | None, machine: Machine) -> Taint | None:
    taints = (each for each in (pool.spec.taints if pool else ()) if each.effect == "NoExecute")
    return next((each for each in taints if not machine.tolerates(each)), None)
