"""Cuts Prefixes from their parents.

A range is granted by one write to its parent's status, which fails unless the parent is as it
was seen. The child only gets a copy. So no crash and no second leader can grant a range twice.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from iri.keys import SUBNETS
from poollet.api.meta import timestamp
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import NetworkInterface
from poollet.base.options import Subnet
from poollet.base.tasks import several_at_once
from poollet.controller.addresses.nics import IN_USE
from poollet.controller.addresses.ranges import Allotment, allot, is_root, parsed
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.host_reports import HostReports
from poollet.controller.framework.indexes import by_namespace
from poollet.kube.client import Scope
from poollet.kube.writes import set_finalizer, write_status

# Were a parent to go before its children, their ranges could be cut again.
_FINALIZER = "poollet.dev/prefix"


class Addresses:
    """The controller of Prefixes."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._in_namespace = cluster.index(Prefix, by_namespace)
        self._with_literal = cluster.index(NetworkInterface, _with_fixed_address)
        self._controller = (
            cluster.for_keys("addresses", self._reconcile)
            .watches(Prefix, by_namespace)
            .watches(NetworkInterface, _with_fixed_address, changes(lambda nic: nic.fixed_ips))
        )
        self._hosts = cluster.shared(HostReports)
        self._hosts.listeners.append(self._wake_if_waiting)

    async def _reconcile(self, namespace: str) -> None:
        prefixes = self._in_namespace[namespace]
        in_use = self._in_use(namespace) if _has_pending(prefixes) else set()
        allotment = allot(prefixes, in_use)
        if _frees_any(prefixes, allotment):  # a cache may only be behind
            prefixes, _ = await self._kube.list(Prefix, Scope(namespace))
            allotment = allot(prefixes, self._in_use(namespace))
        prefixes = [await self._grant(p, allotment.holders.get(p.name, {})) for p in prefixes]
        await several_at_once(self._copy(prefix, allotment) for prefix in prefixes)

    async def _grant(self, parent: Prefix, holders: dict[str, str]) -> Prefix:
        if holders != parent.status.holders:
            parent = await set_finalizer(self._kube, parent, _FINALIZER, held=True)
            status = replace(parent.status, holders=holders, used=list(holders))
            parent = await write_status(self._kube, parent, status)
        return await set_finalizer(self._kube, parent, _FINALIZER, held=bool(holders))

    async def _copy(self, prefix: Prefix, allotment: Allotment) -> None:
        if prefix.deleting:
            await self._mark_in_use(prefix)
            return
        grant = allotment.grants.get(prefix.uid)
        refusal = allotment.refusals.get(prefix.uid, "")
        if grant and not (prefix.spec.prefix and prefix.parent_name):
            parent, cut = grant
            spec = {"prefix": cut, "parentRef": {"name": parent.name}}
            # It tells a bridge which subnet the address is in.
            metadata = {"annotations": {SUBNETS: parent.spec.prefix}}
            prefix = await self._kube.patch(prefix, {"metadata": metadata, "spec": spec})
        old = prefix.status
        phase = old.phase
        if refusal:
            phase = "Pending"
        elif grant or is_root(prefix):
            phase = "Allocated"
        if (phase, refusal) != (old.phase, old.message):
            since = old.last_phase_transition_time if phase == old.phase else timestamp()
            status = replace(old, phase=phase, message=refusal, last_phase_transition_time=since)
            await write_status(self._kube, prefix, status)
            if refusal:
                self._events.record(prefix, "NotAllocated", refusal, warning=True)

    async def _mark_in_use(self, prefix: Prefix) -> None:
        if prefix.status.holders:
            message = "its deletion waits for the Prefixes that were cut from it: see status.used"
        elif IN_USE in prefix.metadata.finalizers:
            message = "its deletion waits until no Machine's VM has the NIC that it was made for"
        else:
            return
        await write_status(self._kube, prefix, replace(prefix.status, message=message))

    def _in_use(self, namespace: str) -> set[Subnet]:
        """No object has an orphan's address, nor one that was just edited out."""
        literals = (each for nic in self._with_literal[namespace] for each in nic.fixed_ips)
        return set(filter(None, map(parsed, {*literals, *self._hosts.addresses_in(namespace)})))

    def _wake_if_waiting(self, namespace: str) -> None:
        if _has_pending(self._in_namespace[namespace]):
            self._controller.wake(namespace)


def _with_fixed_address(nic: NetworkInterface) -> list[str]:
    return by_namespace(nic) if nic.fixed_ips else []


def _has_pending(prefixes: Sequence[Prefix]) -> bool:
    return any(not each.spec.prefix for each in prefixes)


def _frees_any(prefixes: Sequence[Prefix], allotment: Allotment) -> bool:
    return any(
        not each.status.holders.items() <= allotment.holders.get(each.name, {}).items()
        for each in prefixes
    )
