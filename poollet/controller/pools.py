"""Pools that fall silent, and pools that are to be emptied."""

import time

import structlog
from msgspec.structs import replace

from poollet.api import conditions
from poollet.api.compute import LEASE_NAMESPACE, Machine, MachinePool, Taint
from poollet.api.conditions import TrackedCondition
from poollet.api.core import Lease
from poollet.api.meta import Key, timestamp
from poollet.controller.cluster import Cluster
from poollet.kube.client import Scope
from poollet.kube.informer import Change, Index
from poollet.kube.writes import write_status

log = structlog.get_logger()

_USUAL_LEASE = 40
_PATIENCE = 1.25  # times the Lease's duration


class Silence:
    """Goes by when we saw a Lease change, since the hosts' clocks may differ from ours."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._heard_at: dict[str, float] = {}
        self._controller = cluster.controller("pool", self._reconcile)
        self._leases = cluster.watch(Lease, self._lease_changed, Scope(LEASE_NAMESPACE))
        self._pools = cluster.watch(MachinePool, self._pool_changed)

    async def _reconcile(self, name: str) -> float | None:
        pool, key = self._pools.get(Key("", name)), Key(LEASE_NAMESPACE, name)
        if not pool or _is_unknown(pool):
            self._heard_at.pop(name, None)
            return None
        lease = self._leases.get(key)
        patience = (lease.spec.lease_duration_seconds if lease else 0) or _USUAL_LEASE
        silent_for = time.monotonic() - self._heard_at.setdefault(name, time.monotonic())
        if (rest := patience * _PATIENCE - silent_for) > 0:
            return rest
        if await self._kube.get(Lease, key) != lease:
            return 1  # it is we who are behind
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

    def _lease_changed(self, change: Change[Lease]) -> None:
        if change.subject != change.before:
            self._heard_at.pop(change.subject.name, None)
            self._controller.enqueue(change.subject.name)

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


def _is_unknown(pool: MachinePool) -> bool:
    ready = conditions.find(pool.status.conditions, "Ready")
    return ready is not None and ready.status == "Unknown"


def evicting(pool: MachinePool | None, machine: Machine) -> Taint | None:
    taints = (each for each in (pool.spec.taints if pool else ()) if each.effect == "NoExecute")
    return next((each for each in taints if not machine.tolerates(each)), None)
