"""Why a fleet makes no Machines."""

from poollet.api.compute import Machine, MachinePool
from poollet.api.fleets import FleetSpec
from poollet.api.meta import Key
from poollet.controller.fleets.bootstrap import validation_error_in
from poollet.controller.framework.cluster import Cluster
from poollet.controller.pools.eviction import evicting
from poollet.kube.client import Kube


async def validation_error_of(spec: FleetSpec, cluster: Cluster, *, is_group: bool = False) -> str:
    if not spec.selector.is_well_formed:
        return "its selector has an empty list, or a key or value that no label can have"
    if not str(spec.selector) or not spec.selector.selects(spec.template.metadata.labels):
        return "its selector does not match its template's labels"
    if spec.spread and cluster.is_ironcore:
        return "IronCore's scheduler can't spread it: remove `spread`"
    if spec.spread and spec.template.spec.machine_pool_ref:
        return "it can't spread, since its template names a pool"
    return await validation_error_in(spec.bootstrap, is_group=is_group) if spec.bootstrap else ""


async def eviction_awaits(kube: Kube, machine: Machine) -> str:
    """A template may name a pool that would evict each Machine as fast as it is replaced."""
    pool = await kube.get(MachinePool, Key("", machine.pool))
    taint = evicting(pool, machine)
    return f"pool {machine.pool} has the NoExecute taint {taint.key}" if taint else ""
