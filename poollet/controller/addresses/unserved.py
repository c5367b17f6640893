"""Tells what needs OVN, and is on a Network without it, that it has no effect."""

from typing import Any

from msgspec.structs import replace

from iri.keys import OVN, PLUGIN
from poollet.api.meta import Key, Need
from poollet.api.networks.networking import OVN_FINALIZER, Network, NetworkInterface
from poollet.api.networks.policies import NetworkPolicy
from poollet.api.networks.services import LoadBalancer, NATGateway, VirtualIP
from poollet.api.reasons import NetworkReason
from poollet.controller.addresses.outcomes import Outcome, Subject, write_outcome
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_network
from poollet.kube.informer import Index, Informer
from poollet.kube.writes import write_status

_NO_OVN = "the cluster has no OVN, which --standalone-ovn or --ovn-northbound gives it"
_SERVICES = (NetworkPolicy, LoadBalancer, NATGateway)


def why_not_served(key: Key, network: Network | None, *, has_ovn: bool) -> str:
    if not network:
        return f"Network {key} does not exist"
    if not has_ovn:
        return _NO_OVN
    return "" if network.is_on_ovn else f"{network} does not have the annotation {PLUGIN}: {OVN}"


class Unserved:
    """The controller that sets those conditions."""

    def __init__(self, cluster: Cluster, *, has_ovn: bool) -> None:
        self._cluster = cluster
        self._has_ovn = has_ovn
        self._members: dict[Any, Index[Any]] = {
            k: cluster.index(k, by_network) for k in (NetworkInterface, *_SERVICES)
        }
        kinds: list[Any] = [Network, *self._members, *([] if has_ovn else [VirtualIP])]
        self._caches: dict[Any, Informer[Any]] = {kind: cluster.watch(kind) for kind in kinds}
        controller = cluster.for_keys("unserved", self._reconcile)
        for kind in kinds:
            controller.watches(kind, lambda each: [Need(type(each), each.key)])
        controller.watches(Network, lambda network: self._on(network.key, *self._members))
        for kind in _SERVICES:
            controller.watches(kind, self._nics_beside)

    async def _reconcile(self, need: Need) -> None:
        subject = self._caches[need.kind].get(need.key)
        if isinstance(subject, Network):
            await self._mark_network(subject)
        elif isinstance(subject, VirtualIP):
            await self._set_condition(subject, f"it gets no address, since {_NO_OVN}")
        elif subject and (why := self._why_not(subject.network_key)):
            if isinstance(subject, NetworkInterface):
                await self._mark_nic(subject, why)
            else:
                await self._set_condition(subject, f"it has no effect, since {why}")

    def _why_not(self, key: Key) -> str:
        network = self._caches[Network].get(key)
        if network and network.spec.provider_id.startswith("ironcore-net://"):
            return ""  # that provider has its own controllers
        return why_not_served(key, network, has_ovn=self._has_ovn)

    async def _mark_network(self, network: Network) -> None:
        if not network.is_on_ovn:
            await write_status(self._cluster.kube, network, replace(network.status, conditions=[]))
        elif not self._has_ovn and network.deleting:
            await self._set_condition(
                network, f"its finalizer {OVN_FINALIZER} stays, since {_NO_OVN}"
            )
        elif not self._has_ovn:
            await self._set_condition(network, _NO_OVN)

    async def _mark_nic(self, nic: NetworkInterface, why: str) -> None:
        services = (each for kind in _SERVICES for each in self._members[kind][nic.network_key])
        idle = sorted(str(each) for each in services if _concerns(each, nic))
        if idle:
            await self._set_condition(nic, f"{idle[0]} has no effect on it, since {why}")
        else:
            await write_outcome(self._cluster, nic, Outcome())

    async def _set_condition(self, subject: Subject, message: str) -> None:
        await write_outcome(self._cluster, subject, Outcome(NetworkReason.NOT_SERVED, message))

    def _on(self, network: Key, *kinds: Any) -> list[Need]:
        return [Need(kind, key) for kind in kinds for key in self._members[kind].keys(network)]

    def _nics_beside(self, service: Any) -> list[Need]:
        network = service.network_key
        return self._on(network, NetworkInterface) if self._why_not(network) else []


def _concerns(service: NetworkPolicy | LoadBalancer | NATGateway, nic: NetworkInterface) -> bool:
    if isinstance(service, NATGateway):
        return True
    selector = service.spec.network_interface_selector
    return selector is not None and selector.selects(nic.metadata.labels)
