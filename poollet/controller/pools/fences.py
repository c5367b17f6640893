"""Whether a pool is fenced: an operator has said that its host is off, and it is still silent."""

from poollet.api.compute import FENCED, LEASE_NAMESPACE, MachinePool, fence_for, pool_label
from poollet.api.core import Lease
from poollet.api.meta import Key
from poollet.controller.cluster import Cluster
from poollet.controller.pools.heartbeats import Heartbeats


class Fences:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._heartbeats = Heartbeats(cluster)
        self._pools = cluster.watch(MachinePool)

    def is_marked(self, pool_name: str) -> bool:
        pool = self._pools.get(Key("", pool_name))
        return pool is not None and FENCED in pool.metadata.annotations

    async def is_removed(self, pool_name: str) -> bool:
        """Deleting a silent pool is the operator's word that it is off, too."""
        key = Key("", pool_name)
        if self._pools.get(key) or await self._heartbeats.time_left_of_deleted(
            pool_label(pool_name)
        ):
            return False
        return not await self._kube.get(MachinePool, key)

    async def holds(self, pool_name: str) -> bool:
        """Asks the API itself. An agent renews its Lease before it lets any VM start."""
        if not self.is_marked(pool_name) or await self._heartbeats.time_left(pool_name):
            return False
        pool = await self._kube.get(MachinePool, Key("", pool_name))
        lease = await self._kube.get(Lease, Key(LEASE_NAMESPACE, pool_name))
        return pool is not None and pool.metadata.annotations.get(FENCED) == fence_for(lease)
