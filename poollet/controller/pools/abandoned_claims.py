"""Releases the claims of deleted Machines that no agent is left to release.

An agent releases its own, as only it can tell whether a guest still has the device.
"""

from typing import Any

from poollet.api.compute import Machine, MachinePool, pool_label
from poollet.api.meta import POOL_LABEL, Need
from poollet.api.networks.networking import NetworkInterface
from poollet.api.storage import Volume
from poollet.controller.framework.builder import is_gone
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.liveness import Liveness
from poollet.kube.informer import Informer

_KINDS = NetworkInterface, Volume


class AbandonedClaims:
    """Frees a NIC or Volume whose Machine and pool are both gone."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._liveness = cluster.shared(Liveness)
        self._by_holder = {kind: cluster.index(kind, _holders) for kind in _KINDS}
        self._by_label = cluster.index(MachinePool, lambda pool: [pool_label(pool.name)])
        self._claimed: dict[type, Informer[Any]] = {kind: cluster.watch(kind) for kind in _KINDS}
        self._machines = cluster.watch(Machine)
        controller = (
            cluster.for_keys("claim", self._reconcile)
            .watches(Machine, lambda machine: self._held_by(machine.uid), is_gone)
            .watches(MachinePool, lambda pool: self._held_by(pool_label(pool.name)), is_gone)
        )
        for kind in _KINDS:
            controller.watches(kind, lambda each: [Need(type(each), each.key)])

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
        if delay := await self._liveness.time_left_of_deleted(label):
            return delay
        if not _is(await self._kube.get(Machine, key), subject.claim.uid):
            await self._kube.patch(subject, subject.claim_patch(None, None))
        return None

    def _held_by(self, holder: str) -> list[Need]:
        return [Need(kind, key) for kind in _KINDS for key in self._by_holder[kind].keys(holder)]


def _holders(subject: Any) -> list[str]:
    return [subject.claim.uid, subject.metadata.labels.get(POOL_LABEL, "")] if subject.claim else []


def _is(machine: Machine | None, uid: str) -> bool:
    return machine is not None and machine.uid == uid
