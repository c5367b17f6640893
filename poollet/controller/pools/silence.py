"""Pools that fall silent."""

import structlog
from msgspec.structs import replace

from poollet.api import conditions
from poollet.api.compute import MachinePool
from poollet.api.conditions import TrackedCondition
from poollet.api.meta import timestamp
from poollet.api.reasons import PoolReason
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.liveness import Liveness
from poollet.kube.writes import write_status

log = structlog.get_logger()


class Silence:
    """Marks a pool Offline whose agent has fallen silent."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._liveness = cluster.shared(Liveness)
        cluster.for_kind(MachinePool, "pool", self._reconcile)

    async def _reconcile(self, pool: MachinePool) -> float | None:
        if pool.is_silent:
            return None
        if delay := await self._liveness.time_left(pool.name):
            return delay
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
