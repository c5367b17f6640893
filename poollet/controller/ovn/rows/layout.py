"""What all rows of a Network go by, and the checks on the addresses that users give."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv6Interface
from typing import NamedTuple

from poollet.api.reasons import NetworkReason
from poollet.base.options import Subnet
from poollet.controller.ovn.rows.row import Address, Link, Row, Value

_MOST_SUBNETS = 16
_RESERVED = [
    ipaddress.ip_network(each)
    for each in (
        *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"),
        *("::/8", "fe80::/10", "ff00::/8"),
    )
]


class ValidationError(Exception):
    """Why an object can't be served as it is."""

    def __init__(self, message: str, reason: NetworkReason = NetworkReason.INVALID) -> None:
        super().__init__(message)
        self.reason = reason


class Uplink(NamedTuple):
    """The router's own public address, in the subnet outside."""

    interface: IPv4Interface | IPv6Interface
    gateway: Address
    name_servers: tuple[Address, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """A Network's subnets, MTU and uplinks."""

    uid: str
    subnets: tuple[Subnet, ...]
    name_servers: tuple[Address, ...]
    mtu: int
    uplinks: tuple[Uplink, ...] = ()
    nat_versions: frozenset[int] = frozenset()  # of IP, for which it has a NATGateway
    notes: tuple[str, ...] = ()  # on settings that have no effect, and hold nothing up

    @property
    def name(self) -> str:
        """Of its switch, and of its router."""
        return f"poollet-{self.uid}"

    def in_switch(self, column: str) -> Link:
        return Link("Logical_Switch", self.name, column)

    def in_router(self, column: str) -> Link:
        return Link("Logical_Router", self.name, column)

    def uplink(self, version: int) -> Uplink | None:
        return next((each for each in self.uplinks if each.gateway.version == version), None)

    def subnet_of(self, address: Address) -> Subnet:
        """Raises unless a guest may have the address."""
        for subnet in self.subnets:
            if address == gateway_of(subnet):
                raise ValidationError(f"{address} is the gateway of {subnet}")
            if address == subnet[0] or (address == subnet[-1] and subnet.version == 4):
                raise ValidationError(f"{address} is no host address of {subnet}")
            if address in subnet:
                return subnet
        raise ValidationError(f"{address} is in none of its Network's subnets")

    def route(self, destination: Subnet, by_way_of: Address, port: str, owner: str = "") -> Row:
        columns: dict[str, Value] = {
            "ip_prefix": str(destination),
            "nexthop": str(by_way_of),
            "output_port": frozenset([port]),
        }
        name = f"{self.uid}/{owner}/{destination}/{port}"
        return Row("Logical_Router_Static_Route", name, columns, (self.in_router("static_routes"),))


def gateway_of(subnet: Subnet) -> Address:
    return subnet[1]


def version_of(family: str) -> int:
    return 6 if family == "IPv6" else 4


def address_in(text: str) -> Address:
    try:
        return ipaddress.ip_address(text.replace("%", "?"))
    except ValueError:
        raise ValidationError(f"{text[:60]!r} is no IP address") from None


def range_in(text: str) -> Subnet:
    try:
        return ipaddress.ip_network(text.replace("%", "?"), strict=False)
    except ValueError:
        raise ValidationError(f"{text[:60]!r} is no range like 10.0.0.0/24") from None


def usable_range_in(text: str) -> Subnet:
    found = range_in(text)
    if reserved := first_overlap([found], _RESERVED):
        raise ValidationError(f"{found} overlaps {reserved}, which is reserved")
    return found


def words_in(annotation: str) -> list[str]:
    return annotation.replace(",", " ").split()


def name_servers_in(annotation: str) -> tuple[tuple[Address, ...], list[str]]:
    """Those that can be used, and why the others can't."""
    servers = []
    errors = []
    for word in words_in(annotation):
        try:
            servers.append(address_in(word))
        except ValidationError as error:
            errors.append(f"a name server has no effect: {error}")
    return tuple(servers), errors


def subnets_in(text: str) -> tuple[Subnet, ...]:
    words = words_in(text)
    if len(words) > _MOST_SUBNETS:
        raise ValidationError(f"it has over {_MOST_SUBNETS} subnets")
    subnets = tuple(dict.fromkeys(map(usable_range_in, words)))
    for index, subnet in enumerate(subnets):
        if subnet.num_addresses < 4:
            raise ValidationError(f"subnet {subnet} is too small")
        if subnet.version == 6 and subnet.prefixlen != 64:
            raise ValidationError(f"subnet {subnet} must be a /64")
        if other := first_overlap([subnet], subnets[:index]):
            raise ValidationError(f"subnets {other} and {subnet} overlap")
    return subnets


def first_overlap(ranges: Iterable[Subnet], others: Iterable[Subnet]) -> Subnet | None:
    """The first of the others that overlaps one of the ranges."""
    ranges = list(ranges)
    return next((other for other in others if any(map(other.overlaps, ranges))), None)
