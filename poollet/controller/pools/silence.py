"""Pools that fall silent."""

import structlog
from msgspec.structs import replace

from poollet.api import conditions
from poollet.api.compute import MachinePool
from poollet.api.conditions import TrackedCondition
from poollet.api.meta import Key, timestamp
from poollet.api.reasons import PoolReason
from poollet.controller.cluster import Cluster
from poollet.controller.pools.heartbeats import Heartbeats
from poollet.kube.informer import Change
from poollet.kube.writes import write_status

log = structlog.get_logger()


class Silence:
    """Marks a pool Offline whose agent has fallen silent."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._queue = cluster.queue("pool", self._reconcile)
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
            reason=PoolReason.LEASE_LAPSED,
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
        self._queue.enqueue(change.subject.name)


def is_unknown(pool: MachinePool) -> bool:
    ready = conditions.find(pool.status.conditions, "Ready")
    return ready is not None and ready.status == "Unknown"


def has_silence_changed(change: Change[MachinePool]) -> bool:
    was_unknown = change.before is not None and is_unknown(change.before)
    return was_unknown != is_unknown(change.subject)
