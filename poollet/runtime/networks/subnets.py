"""The addresses of a NIC on a bridge network, and the rules that they must keep."""

import ipaddress
from collections.abc import Sequence

from iri.keys import SUBNETS
from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.addresses import Address
from poollet.base.options import Subnet
from poollet.runtime.model.validation import quoted, require

_MAX_SUBNETS = 16


def addresses_of(nic: iri.NetworkInterface) -> list[Address]:
    return [ipaddress.ip_address(text) for text in nic.ips]


def gateway(subnet: Subnet) -> Address:
    return subnet[1]


def subnets_of(nic: iri.NetworkInterface) -> list[Subnet]:
    """From the Network's annotation, else the /24 or /64 around each address."""
    named = nic.attributes.get(SUBNETS, "").replace(",", " ").split()
    require(len(named) <= _MAX_SUBNETS, f"{SUBNETS} names over {_MAX_SUBNETS} subnets")
    around = [f"{ip}/{24 if ip.version == 4 else 64}" for ip in addresses_of(nic)]
    subnets = []
    for text in named or around:
        try:
            subnets.append(ipaddress.ip_network(text.replace("%", "?"), strict=False))
        except ValueError:
            raise Invalid(f"{SUBNETS}: {quoted(text)} is no subnet like 10.0.0.0/24") from None
    return list(dict.fromkeys(subnets))


def check_addresses(nic: iri.NetworkInterface, allowed: Sequence[Subnet]) -> None:
    subnets = subnets_of(nic)
    require(nic.ips, "the bridge plug-in needs it to have an address")
    for index, subnet in enumerate(subnets):
        require(subnet.num_addresses >= 4, f"subnet {subnet} is too small")
        require(subnet.version == 4 or subnet.prefixlen == 64, f"subnet {subnet} must be a /64")
        require(
            any(is_within(subnet, each) for each in allowed),
            f"subnet {subnet} is outside the host's --bridge-allowed-subnets",
        )
        for other in subnets[:index]:
            require(not overlap(subnet, other), f"subnets {other} and {subnet} overlap")
    for address in addresses_of(nic):
        home = next((subnet for subnet in subnets if address in subnet), None)
        if home is None:
            raise Invalid(f"{address} is in none of its Network's subnets")
        require(address != gateway(home), f"{address} is the gateway of {home}")
        edges = (home[0], home[-1]) if home.version == 4 else (home[0],)
        require(address not in edges, f"{address} is no host address of {home}")


def overlap(one: Subnet, other: Subnet) -> bool:
    return is_within(one, other) or is_within(other, one)


def is_within(inner: Subnet, outer: Subnet) -> bool:
    return inner[0] in outer and inner[-1] in outer
