"""Binds each host to the role that reads no Secrets, and then takes the wide one from them all.

A group's rights can't be taken from one member, so each host has a binding of its own.
"""

import structlog

from poollet.api.compute import POOLS_GROUP, MachinePool
from poollet.api.meta import Key, LabelSelector
from poollet.api.rights import (
    AGENT,
    HOST,
    HOST_LABEL,
    RBAC,
    REVOKED_LABEL,
    ClusterRoleBinding,
    grant_name,
    pool_as_subject,
    pool_of_grant,
)
from poollet.base.errors import Stale
from poollet.controller.framework.cluster import Cluster
from poollet.controller.hosts.revocations import Revocations
from poollet.kube.client import Kube, Scope, named

log = structlog.get_logger()

OURS = Scope(labels=str(LabelSelector(match_labels=HOST_LABEL)))
_WIDE = Key("", AGENT)


async def bind(kube: Kube, pool_name: str) -> None:
    binding = ClusterRoleBinding(
        metadata=named(Key("", grant_name(pool_name)), labels=HOST_LABEL),
        role_ref={"apiGroup": RBAC, "kind": "ClusterRole", "name": HOST},
        subjects=[pool_as_subject(pool_name)],
    )
    await kube.apply(binding, "poollet")


class HostRoles:
    """The controller of the hosts' role bindings."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._pools = cluster.watch(MachinePool)
        self._bindings = cluster.watch(ClusterRoleBinding, scope=OURS)
        self._wide = cluster.watch(ClusterRoleBinding, scope=Scope.only(_WIDE))
        roles = (
            cluster.for_keys("host-role", self._reconcile)
            .watches(MachinePool, lambda pool: [pool.name])
            .watches(ClusterRoleBinding, lambda each: [pool_of_grant(each.key)], scope=OURS)
        )
        self._revocations = Revocations(cluster, roles.wake)
        cluster.for_keys("wide-role", self._narrow, workers=1).watches(
            ClusterRoleBinding, lambda each: [each.key], scope=Scope.only(_WIDE)
        )

    async def _reconcile(self, pool_name: str) -> None:
        """A deleted pool's binding stays, since its agent may be alive."""
        binding = self._bindings.get(Key("", grant_name(pool_name)))
        pool = self._pools.get(Key("", pool_name))
        is_marked = not pool or REVOKED_LABEL.items() <= pool.metadata.labels.items()
        if pool and not is_marked and self._revocations.has(pool_name):  # for the other hosts
            await self._kube.patch(pool, {"metadata": {"labels": REVOKED_LABEL}})
        if binding and self._revocations.has(pool_name):
            await self._kube.delete(binding)
            log.warning("the host is shut out")
        elif self._lacks_binding(pool_name):
            await bind(self._kube, pool_name)

    async def _narrow(self, key: Key) -> None:
        wide = self._wide.get(key)
        subjects = wide.subjects if wide else []
        others = [each for each in subjects if each["name"] not in (POOLS_GROUP, AGENT)]
        if not wide or others == wide.subjects:
            return
        if any(self._lacks_binding(pool.name) for pool in self._pools.objects.values()):
            raise Stale("a host has yet to get its own binding")
        await self._kube.patch(wide, {"subjects": others})
        log.info("each host now reads only the Secrets of its own Machines")

    def _lacks_binding(self, pool_name: str) -> bool:
        is_due = self._pools.get(Key("", pool_name)) and not self._revocations.has(pool_name)
        return bool(is_due) and not self._bindings.get(Key("", grant_name(pool_name)))
