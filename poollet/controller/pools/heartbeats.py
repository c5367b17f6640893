"""Whether a pool's agent may still be alive.

It goes by when we saw the pool's Lease change, since the hosts' clocks may differ from ours.
"""

import time

from poollet.api.compute import LEASE_NAMESPACE, pool_label
from poollet.api.core import Lease
from poollet.api.meta import Key
from poollet.controller.cluster import Cluster
from poollet.kube.client import Scope
from poollet.kube.informer import Change, Index

_USUAL_LEASE = 40
_PATIENCE = 1.25  # times the Lease's duration


class Heartbeats:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._heard_at: dict[str, float] = {}
        self._by_label: Index[Lease] = Index(lambda lease: [pool_label(lease.name)])
        self._leases = cluster.watch(Lease, self._changed, Scope(LEASE_NAMESPACE))

    async def time_left(self, pool: str) -> float:
        """In seconds, until its agent counts as silent. 0 once it does."""
        key = Key(LEASE_NAMESPACE, pool)
        lease = self._leases.get(key)
        duration = (lease.spec.lease_duration_seconds if lease else 0) or _USUAL_LEASE
        silent_for = time.monotonic() - self._heard_at.setdefault(pool, time.monotonic())
        rest = duration * _PATIENCE - silent_for
        if rest > 0:
            return rest
        are_we_behind = await self._kube.get(Lease, key) != lease
        return 1 if are_we_behind else 0

    async def time_left_of_deleted(self, label: str) -> float:
        """The same for a pool that does not exist, by its label. Without a Lease, no agent runs."""
        return max([await self.time_left(each.name) for each in self._by_label[label]], default=0)

    def forget(self, pool: str) -> None:
        self._heard_at.pop(pool, None)

    def _changed(self, change: Change[Lease]) -> None:
        self._by_label.update(change)
        if change.what != "present":
            self.forget(change.subject.name)
        elif change.subject != change.before:
            self._heard_at[change.subject.name] = time.monotonic()
