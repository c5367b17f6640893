"""Releases the claims of deleted Machines that no agent is left to release.

An agent releases its own, as only it can tell whether a guest still has the device.
"""

from typing import Any

from poollet.api.compute import Machine, MachinePool, pool_label
from poollet.api.meta import POOL_LABEL, Need
from poollet.api.networking import NetworkInterface
from poollet.api.storage import Volume
from poollet.controller.cluster import Cluster
from poollet.controller.pools.heartbeats import Heartbeats
from poollet.kube.informer import Change, Index, Informer

_KINDS = NetworkInterface, Volume


class AbandonedClaims:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._queue = cluster.queue("claim", self._reconcile)
        self._heartbeats = Heartbeats(cluster)
        self._by_holder = {kind: Index(_holders) for kind in _KINDS}
        self._by_label: Index[MachinePool] = Index(lambda pool: [pool_label(pool.name)])
        self._claimed: dict[type, Informer[Any]] = {
            kind: cluster.watch(kind, self._changed) for kind in _KINDS
        }
        self._machines = cluster.watch(Machine, self._machine_changed)
        cluster.watch(MachinePool, self._pool_changed)

    async def _reconcile(self, need: Need) -> float | None:
        subject = self._claimed[need.kind].get(need.key)
        if (
            not (subject and subject.claim)
            or self._by_label[subject.metadata.labels.get(POOL_LABEL)]
        ):
            return None
        key = subject.neighbour(subject.claim.name)
        if _is(self._machines.get(key), subject.claim.uid):
            return None
        # An agent that runs makes its pool again, and its guest may still have the device.
        label = subject.metadata.labels.get(POOL_LABEL, "")
        if rest := await self._heartbeats.time_left_of_deleted(label):
            return rest
        if not _is(await self._kube.get(Machine, key), subject.claim.uid):
            await self._kube.patch(subject, subject.claim_patch(None, None))
        return None

    def _changed(self, change: Change[Any]) -> None:
        self._by_holder[type(change.subject)].update(change)
        self._queue.enqueue(Need(type(change.subject), change.subject.key))

    def _machine_changed(self, change: Change[Machine]) -> None:
        if change.what != "present":
            self._wake_claims_of(change.subject.uid)

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        self._by_label.update(change)
        if change.what != "present":
            self._wake_claims_of(pool_label(change.subject.name))

    def _wake_claims_of(self, holder: str) -> None:
        for kind, index in self._by_holder.items():
            for subject in index[holder]:
                self._queue.enqueue(Need(kind, subject.key))


def _holders(subject: Any) -> list[str]:
    return [subject.claim.uid, subject.metadata.labels.get(POOL_LABEL, "")] if subject.claim else []


def _is(machine: Machine | None, uid: str) -> bool:
    return machine is not None and machine.uid == uid
