"""What a NIC's Network says of the LAN that it is on."""

import ipaddress
import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface
from typing import NamedTuple, TypeVar

from iri import keys
from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.model.validation import quoted, require

T = TypeVar("T")
_MOST_LISTED = 4


class Lan(NamedTuple):
    """A host's bridge, and the addresses that a guest has on it."""

    bridge: str
    vlan: str  # empty for none
    addresses: list[IPv4Interface | IPv6Interface]  # the NIC's, each with its subnet's length
    gateways: list[IPv4Address | IPv6Address]
    name_servers: list[IPv4Address | IPv6Address]


def lan_of(nic: iri.NetworkInterface) -> Lan:
    """Raises `Invalid` for settings that can't work."""
    bridge = nic.attributes.get(keys.LAN_BRIDGE, "")
    require(
        re.fullmatch(r"\w[-\w.]{0,14}", bridge, re.ASCII),
        f"its Network's {keys.LAN_BRIDGE} must name a bridge of the host, and is {quoted(bridge)}",
    )
    vlan = nic.attributes.get(keys.LAN_VLAN, "")
    is_vlan = re.fullmatch(r"[1-9][0-9]{0,3}", vlan) and int(vlan) < 4095
    require(is_vlan or not vlan, f"{keys.LAN_VLAN} is from 1 to 4094, and not {quoted(vlan)}")
    subnets = _listed(nic, keys.SUBNETS, lambda text: ipaddress.ip_network(text, strict=False))
    addresses = []
    for address in map(ipaddress.ip_address, nic.ips):
        lengths = [subnet.prefixlen for subnet in subnets if address in subnet]
        require(lengths, f"{address} is in none of its Network's {keys.SUBNETS}")
        addresses.append(ipaddress.ip_interface(f"{address}/{lengths[0]}"))
    gateways = _listed(nic, keys.LAN_GATEWAY, ipaddress.ip_address)
    for address in addresses:
        require(address.ip not in gateways, f"{address.ip} is the LAN's gateway")
    return Lan(bridge, vlan, addresses, gateways, _listed(nic, keys.LAN_DNS, ipaddress.ip_address))


def _listed(nic: iri.NetworkInterface, key: str, parse: Callable[[str], T]) -> list[T]:
    texts = list(dict.fromkeys(nic.attributes.get(key, "").replace(",", " ").split()))
    require(len(texts) <= _MOST_LISTED, f"{key} lists more than {_MOST_LISTED}")
    try:
        return [parse(text.replace("%", "?")) for text in texts]
    except ValueError:
        raise Invalid(f"{key}: {quoted(nic.attributes[key])} is malformed") from None
