"""A Network's layout, and its own rows and outcome, from the objects that concern it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from iri.keys import LAN_BRIDGE, LAN_DNS, LAN_GATEWAY, NAT, SUBNETS
from poollet.api.networks.chassis import GATEWAY
from poollet.api.networks.networking import Network, Peering, PeeringPrefix, PeeringStatus
from poollet.api.networks.services import LoadBalancer, NATGateway
from poollet.api.reasons import NetworkReason
from poollet.base.options import Subnet
from poollet.controller.addresses.outcomes import Outcome
from poollet.controller.ovn.hosts import Hosts
from poollet.controller.ovn.public_addresses import PublicAddresses
from poollet.controller.ovn.rows.firewall import inside_rows
from poollet.controller.ovn.rows.layout import (
    Layout,
    Uplink,
    ValidationError,
    address_in,
    first_overlap,
    name_servers_in,
    range_in,
    subnets_in,
    version_of,
    words_in,
)
from poollet.controller.ovn.rows.network import network_rows, peering_rows
from poollet.controller.ovn.rows.outside import uplink_rows
from poollet.controller.ovn.rows.row import Address, Row
from poollet.controller.ovn.view import View, peer_key

_NOT_FOR_OVN = {NAT: ": make a NATGateway", LAN_BRIDGE: "", LAN_GATEWAY: ""}


class _NotMutual(ValidationError):
    pass


@dataclass
class NetworkPlanner:
    """Works those out for one Network."""

    view: View
    hosts: Hosts
    addresses: PublicAddresses
    mtu: int

    def layout_of(self, network: Network) -> Layout:
        settings = network.metadata.annotations
        own_servers, notes = name_servers_in(settings.get(LAN_DNS, ""))
        for name, advice in _NOT_FOR_OVN.items():
            if name in settings:
                notes.append(f"the ovn plug-in does not read {name}{advice}")
        subnets = self._subnets_of(network)
        uplinks = [
            uplink
            for uplink in filter(None, (self.addresses.uplink(network, v) for v in (4, 6)))
            if self.hosts.gateways_for(network)
            and not first_overlap([uplink.interface.network], subnets)
        ]
        gateways: list[NATGateway] = self.view.members[NATGateway][network.key]
        return Layout(
            uid=network.uid,
            subnets=subnets,
            name_servers=tuple(own_servers or (s for up in uplinks for s in up.name_servers)),
            mtu=self.mtu,
            uplinks=tuple(uplinks),
            nat_versions=frozenset(version_of(each.spec.ip_family) for each in gateways),
            notes=(*notes, *(note for uplink in uplinks for note in uplink.notes)),
        )

    def require_uplink(self, network: Network, layout: Layout, version: int) -> Uplink:
        """Raises why the Network has none, and sees to it that its router gets an address."""
        if uplink := layout.uplink(version):
            return uplink
        if all(subnet.version != version for subnet in layout.subnets):
            raise ValidationError(f"{network} has no IPv{version} subnet")
        self.addresses.obtain(network, version)
        if not self.hosts.gateways_for(network):
            message = f"no host has both --ovn-uplink-bridge and the label {GATEWAY}=true"
            raise ValidationError(message, NetworkReason.NO_GATEWAY)
        raise ValidationError(f"a subnet of {network} overlaps that of the public addresses")

    def plan(self, network: Network, layout: Layout) -> tuple[list[Row], Outcome]:
        rows = [
            *network_rows(layout, self._balanced(network, layout)),
            *uplink_rows(layout, self.hosts.gateways_for(network)),
        ]
        states = []
        notes = list(layout.notes)
        taken = list(layout.subnets)
        for peering in network.spec.peerings:
            try:
                other, theirs = self._other_side(network, peering, taken)
                ours = self._exposed(network, peering)
            except ValidationError as error:
                state = "Pending" if isinstance(error, _NotMutual) else "Error"
                states.append(PeeringStatus(name=peering.name, state=state))
                notes.append(f'peering "{peering.name}" has no effect: {error}')
                continue
            taken += theirs.values()
            rows += peering_rows(layout, other.uid, list(ours.values()), list(theirs.values()))
            ranges = [PeeringPrefix(name=name, prefix=str(each)) for name, each in theirs.items()]
            states.append(PeeringStatus(name=peering.name, state="Ready", prefixes=ranges))
        rows += inside_rows(network.uid, taken)
        return rows, Outcome(message="; ".join(notes), status={"peerings": states})

    def internal_addresses(self, balancer: LoadBalancer, layout: Layout) -> list[Address]:
        addresses = []
        for index, source in enumerate(balancer.spec.ips):
            text = source.value
            if not text:
                prefix = self.view.prefixes.get(balancer.neighbour(balancer.prefix_name(index)))
                if not (prefix and prefix.is_controlled_by(balancer)):
                    raise ValidationError("its address is not cut yet", NetworkReason.NO_ADDRESS)
                if prefix.status.phase != "Allocated":
                    raise ValidationError(f"{prefix} is not Allocated", NetworkReason.NO_ADDRESS)
                text = (prefix.spec.prefix or "").partition("/")[0]
            address = address_in(text)
            layout.subnet_of(address)
            if nics := self.view.by_address[balancer.network_key, str(address)]:
                raise ValidationError(f"{nics[0]} has {address}")
            addresses.append(address)
        return addresses

    def _balanced(self, network: Network, layout: Layout) -> Iterator[Address]:
        for balancer in self.view.members[LoadBalancer][network.key]:
            with suppress(ValidationError):  # its own outcome says so
                yield from self.internal_addresses(balancer, layout)

    def _subnets_of(self, network: Network) -> tuple[Subnet, ...]:
        namesake = self.view.prefixes.get(network.key)
        text = network.metadata.annotations.get(SUBNETS) or (namesake and namesake.spec.prefix)
        if not (text and words_in(text)):
            raise ValidationError(
                f"it needs subnets: the annotation {SUBNETS}, or a Prefix of its name"
            )
        return subnets_in(text)

    def _other_side(
        self, network: Network, peering: Peering, taken: list[Subnet]
    ) -> tuple[Network, dict[str, Subnet]]:
        """Until the other agrees, nothing tells whether it exists: it may be another tenant's."""
        key = peer_key(network, peering.network_ref)
        other = self.view.networks.get(key)
        if other and other.is_on_ovn and peering.network_ref.uid in ("", other.uid):
            for answer in other.spec.peerings:
                ref = answer.network_ref
                if peer_key(other, ref) == network.key and ref.uid in ("", network.uid):
                    try:
                        theirs = self._exposed(other, answer)
                    except ValidationError as error:
                        raise ValidationError(f"{other} is invalid: {error}") from None
                    if clash := first_overlap(theirs.values(), taken):
                        raise ValidationError(f"a range of {other} overlaps {clash}")
                    return other, theirs
        raise _NotMutual(f"no Network {key} of the ovn plug-in lists this one")

    def _exposed(self, network: Network, peering: Peering) -> dict[str, Subnet]:
        """By their names."""
        subnets = self._subnets_of(network)
        ranges = {}
        for each in peering.prefixes:
            name = each.prefix_ref.name if each.prefix_ref else ""
            prefix = self.view.prefixes.get(network.neighbour(name))
            text = each.prefix or (prefix and prefix.spec.prefix)
            if not text:
                raise ValidationError(f'its prefix "{each.name}" has no range')
            found = ranges[each.name] = range_in(text)
            if not any(found[0] in subnet and found[-1] in subnet for subnet in subnets):
                raise ValidationError(f"{found} is in none of its subnets")
        return ranges or {f"subnet-{number}": each for number, each in enumerate(subnets)}
