"""Tells what needs OVN, and is on a Network without it, that it has no effect."""

from typing import Any

from msgspec.structs import replace

from iri.keys import OVN, PLUGIN
from poollet.api.meta import Key, Need
from poollet.api.network_policies import NetworkPolicy
from poollet.api.network_services import LoadBalancer, NATGateway, VirtualIP
from poollet.api.networking import OVN_FINALIZER, Network, NetworkInterface
from poollet.api.reasons import NetworkReason
from poollet.controller.addresses.verdicts import Subject, Verdict, write_verdict
from poollet.controller.cluster import Cluster
from poollet.kube.informer import Change, Index, Informer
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
    def __init__(self, cluster: Cluster, *, has_ovn: bool) -> None:
        self._cluster = cluster
        self._has_ovn = has_ovn
        self._wake = cluster.queue("unserved", self._reconcile).enqueue
        self._members: dict[Any, Index[Any]] = {
            kind: Index(lambda each: [each.network_key]) for kind in (NetworkInterface, *_SERVICES)
        }
        self._caches: dict[Any, Informer[Any]] = {
            Network: cluster.watch(Network, self._network_changed)
        }
        for kind in self._members:
            self._caches[kind] = cluster.watch(kind, self._member_changed)
        if not has_ovn:
            self._caches[VirtualIP] = cluster.watch(VirtualIP, lambda c: self._look_at(c.subject))

    async def _reconcile(self, need: Need) -> None:
        subject = self._caches[need.kind].get(need.key)
        if isinstance(subject, Network):
            await self._tell_network(subject)
        elif isinstance(subject, VirtualIP):
            await self._say(subject, f"it gets no address, since {_NO_OVN}")
        elif subject and (why := self._why_not(subject.network_key)):
            if isinstance(subject, NetworkInterface):
                await self._tell_nic(subject, why)
            else:
                await self._say(subject, f"it has no effect, since {why}")

    def _why_not(self, key: Key) -> str:
        network = self._caches[Network].get(key)
        if network and network.spec.provider_id.startswith("ironcore-net://"):
            return ""  # that provider has its own controllers
        return why_not_served(key, network, has_ovn=self._has_ovn)

    async def _tell_network(self, network: Network) -> None:
        if not network.is_on_ovn:
            await write_status(self._cluster.kube, network, replace(network.status, conditions=[]))
        elif not self._has_ovn and network.deleting:
            await self._say(network, f"its finalizer {OVN_FINALIZER} stays, since {_NO_OVN}")
        elif not self._has_ovn:
            await self._say(network, _NO_OVN)

    async def _tell_nic(self, nic: NetworkInterface, why: str) -> None:
        services = (each for kind in _SERVICES for each in self._members[kind][nic.network_key])
        idle = sorted(str(each) for each in services if _concerns(each, nic))
        if idle:
            await self._say(nic, f"{idle[0]} has no effect on it, since {why}")
        else:
            await write_verdict(self._cluster, nic, Verdict())

    async def _say(self, subject: Subject, message: str) -> None:
        await write_verdict(self._cluster, subject, Verdict(NetworkReason.NOT_SERVED, message))

    def _network_changed(self, change: Change[Network]) -> None:
        self._look_at(change.subject)
        for members in self._members.values():
            self._look_at(*members[change.subject.key])

    def _member_changed(self, change: Change[Any]) -> None:
        member = change.subject
        self._members[type(member)].update(change)
        self._look_at(member)
        if isinstance(member, _SERVICES) and self._why_not(member.network_key):
            self._look_at(*self._members[NetworkInterface][member.network_key])

    def _look_at(self, *subjects: Subject) -> None:
        for subject in subjects:
            self._wake(Need(type(subject), subject.key))


def _concerns(service: NetworkPolicy | LoadBalancer | NATGateway, nic: NetworkInterface) -> bool:
    if isinstance(service, NATGateway):
        return True
    selector = service.spec.network_interface_selector
    return selector is not None and selector.selects(nic.metadata.labels)
