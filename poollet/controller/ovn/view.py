"""The objects that rows are made from, and which rows each change concerns."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from iri.ovn import mac_in
from poollet.api.compute import Machine
from poollet.api.fleets import FLEET_LABEL, MachineSet
from poollet.api.meta import Key, Object, label_value
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network, NetworkInterface, PeerRef
from poollet.api.networks.policies import NetworkPolicy
from poollet.api.networks.services import LoadBalancer, NATGateway, VirtualIP
from poollet.api.operations.migrations import MachineMigration
from poollet.controller.addresses.outcomes import Member
from poollet.controller.fleets.owners import Owners
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_namespace
from poollet.controller.ovn.public_addresses import is_public_range
from poollet.controller.ovn.virtual_ips import virtual_ip_key
from poollet.kube.informer import Change, Index, Informer

_MEMBER_KINDS = (NetworkInterface, NetworkPolicy, LoadBalancer, NATGateway)


class View:
    """`touch` hears of a Network's key, and of the UIDs in it whose rows may differ now.

    `gone` hears of a Network's key, and of the change by which it has lost an object.
    """

    def __init__(
        self,
        cluster: Cluster,
        touch: Callable[..., None],
        gone: Callable[[Key, Change[Any]], None],
    ) -> None:
        self._touch = touch
        self._gone = gone
        self.by_uid: dict[str, Network | Member] = {}
        self.members: dict[Any, Index[Any]] = {
            k: cluster.index(k, _terms_of) for k in _MEMBER_KINDS
        }
        self.by_address = cluster.index(NetworkInterface, _addresses_in_use)
        self.moves = cluster.index(MachineMigration, _moved_machine)
        self.virtual_ips_in = cluster.index(VirtualIP, by_namespace)
        self._askers = cluster.index(NetworkInterface, virtual_ip_key)
        self._peering = cluster.index(Network, _peered_namespaces)
        self.networks = cluster.watch(Network, self._network_changed)
        self.caches: dict[Any, Informer[Any]] = {
            kind: cluster.watch(kind, self._member_changed) for kind in _MEMBER_KINDS
        }
        self.machines = cluster.watch(Machine, self._machine_changed)
        self.virtual_ips = cluster.watch(VirtualIP, self._virtual_ip_changed)
        self.prefixes = cluster.watch(Prefix, self._prefix_changed)
        self._owners = cluster.shared(Owners)
        cluster.watch(MachineMigration, self._migration_changed)

    def members_of(self, network: Key) -> list[Member]:
        return [each for index in self.members.values() for each in index[network]]

    def selecting(self, network: Key, labels: Mapping[str, str]) -> Iterator[str]:
        """The UIDs of the policies and LoadBalancers that select a NIC with these labels."""
        for kind in (NetworkPolicy, LoadBalancer):
            for label in (None, *labels.items()):
                for each in self.members[kind][network, label]:
                    if any(selector.selects(labels) for selector in each.nic_selectors):
                        yield each.uid

    def fleet_label(self, machine: Machine) -> dict[str, str]:
        """Selectors see it on the NICs of a fleet's Machines, whatever its template says."""
        owner = self._owners.owner_of(machine)
        if not owner:
            return {}
        deployment = owner.controller if isinstance(owner, MachineSet) else None
        return {FLEET_LABEL: label_value((deployment or owner).name)}

    def address_changed(self, kind: type[Object], key: Key) -> None:
        """For the owner of a public address."""
        if kind is Network:
            self._touch(key)
        elif kind is VirtualIP:
            self._touch_all(*self._askers[key])
        elif balancer := self.caches[LoadBalancer].get(key):
            self._touch_all(balancer)

    def _touch_all(self, *members: Member) -> None:
        for member in members:
            self._touch(member.network_key, member.uid)

    def _note(self, change: Change[Any]) -> None:
        if change.what == "present":
            self.by_uid[change.subject.uid] = change.subject
        else:
            self.by_uid.pop(change.subject.uid, None)

    def _network_changed(self, change: Change[Network]) -> None:
        self._note(change)
        self._touch(change.subject.key)
        self._touch_peers_of(change.subject.key.namespace)

    def _touch_peers_of(self, namespace: str) -> None:
        for network in self._peering[namespace]:
            self._touch(network.key)

    def _member_changed(self, change: Change[Any]) -> None:
        member = change.subject
        self._note(change)
        if change.what != "present":
            self._gone(member.network_key, change)
        self._touch_all(member)
        if isinstance(member, LoadBalancer):
            self._touch_all(*self.members[NetworkPolicy]["names objects", member.key.namespace])
        if isinstance(member, NetworkInterface):
            for term in _addresses_in_use(change.before or member) + _addresses_in_use(member):
                self._touch_all(*self.by_address[term])

    def _machine_changed(self, change: Change[Machine]) -> None:
        machine = change.subject
        for name in _nic_names(machine):
            if nic := self.caches[NetworkInterface].get(machine.neighbour(name)):
                self._touch_all(nic)

    def _migration_changed(self, change: Change[MachineMigration]) -> None:
        if machine := self.machines.get(change.subject.machine_key):
            self._machine_changed(Change("present", machine, machine))

    def _virtual_ip_changed(self, change: Change[VirtualIP]) -> None:
        key = change.subject.key
        for nic in self._askers[key]:
            if change.what != "present":
                self._gone(nic.network_key, change)
            self._touch_all(nic)
        self._touch_all(*self.members[NetworkPolicy]["names objects", key.namespace])

    def _prefix_changed(self, change: Change[Prefix]) -> None:
        prefix = change.subject
        owner = self.by_uid.get(prefix.controller.uid) if prefix.controller else None
        is_new_range = not change.before or change.before.spec != prefix.spec
        is_reworded = not change.before or change.before.metadata.annotations != (
            prefix.metadata.annotations
        )
        if isinstance(owner, LoadBalancer):
            self._touch_all(owner)
        elif is_public_range(prefix) and is_reworded:
            for key in self.networks.objects:
                self._touch(key)
        elif not prefix.controller and (is_new_range or change.what != "present"):
            self._touch(prefix.key)
            self._touch_peers_of(prefix.key.namespace)


def peer_key(network: Network, ref: PeerRef) -> Key:
    return Key(ref.namespace or network.key.namespace, ref.name)


def is_in_use(nic: NetworkInterface) -> bool:
    """Whether a VM has it on OVN."""
    return bool(nic.claim and mac_in(nic.spec.provider_id))


def _nic_names(machine: Machine) -> set[str]:
    listed = map(machine.object_name, machine.spec.network_interfaces)
    return {*listed, *(each.ref.name for each in machine.status.network_interfaces)}


def _terms_of(member: Member) -> list[Hashable]:
    """A selector stands under one of its labels, so a NIC's change looks at few of them."""
    terms: set[Hashable] = {member.network_key}
    if isinstance(member, NetworkPolicy | LoadBalancer):
        for selector in member.nic_selectors:
            terms.add((member.network_key, min(selector.match_labels.items(), default=None)))
    if isinstance(member, NetworkPolicy) and any(
        each.kind != "NetworkInterface" for each in member.peer_selectors
    ):
        terms.add(("names objects", member.key.namespace))
    if isinstance(member, LoadBalancer):
        terms.add(member.key.namespace)
    return list(terms)


def _addresses_in_use(nic: NetworkInterface) -> list[Hashable]:
    if not is_in_use(nic):
        return []
    return [(nic.network_key, address) for address in {*nic.status.ips, nic.spec.provider_id}]


def _moved_machine(migration: MachineMigration) -> list[str]:
    is_moving = migration.is_under_way and not migration.spec.dry_run
    return [migration.status.machine_uid] if is_moving else []


def _peered_namespaces(network: Network) -> set[str]:
    """Its own too, where the Prefixes of its peerings are."""
    peers = {peer_key(network, each.network_ref).namespace for each in network.spec.peerings}
    return peers | {network.key.namespace} if peers else set()
