"""A Network's switch and router, its DHCP, the hosts' way in, and its peerings."""

import ipaddress
import uuid
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Interface

from iri.ovn import HOST_ADDRESSES, HOST_MAC, host_port_name
from poollet.base.options import Subnet
from poollet.controller.ovn.rows.layout import Layout, gateway_of
from poollet.controller.ovn.rows.row import (
    ALLOW,
    ALLOW_ANYWAY,
    DENY,
    DENY_ANYWAY,
    Address,
    Link,
    Row,
    Value,
    acl,
    id_of,
    mac_for,
    named_row,
    texts,
)

_DOMAIN = "internal"
_LEASE = 12 * 3600  # seconds; a guest keeps its address while its host's OVN is away
_ROUTER_TO_HOSTS = IPv4Interface("169.254.63.1/30")
_HOSTS = _ROUTER_TO_HOSTS.ip + 1
_HAS_ACK = "tcp.flags == 0x010/0x010"
# All links have the same addresses, since each route names its port.
_LINK = {4: ipaddress.ip_network("169.254.62.0/30"), 6: ipaddress.ip_network("100::/126")}


def network_rows(layout: Layout, balanced: Iterable[Address]) -> Iterator[Row]:
    """The router answers ARP for the `balanced` addresses, on the inside only."""
    yield named_row("Logical_Switch", layout.name, {})
    yield named_row("Logical_Router", layout.name, {})
    gateways = [f"{gateway_of(subnet)}/{subnet.prefixlen}" for subnet in layout.subnets]
    singles = [f"{address}/{address.max_prefixlen}" for address in balanced]
    announced = {"address_mode": "dhcpv6_stateful", "send_periodic": "true", "mtu": str(layout.mtu)}
    has_ipv6 = any(subnet.version == 6 for subnet in layout.subnets)
    columns: dict[str, Value] = {
        "networks": texts(*gateways, *singles, _ROUTER_TO_HOSTS),
        "ipv6_ra_configs": announced if has_ipv6 else {},
    }
    yield router_port(layout, inside_port(layout), columns)
    yield port_to_router(inside_port(layout), layout.in_switch("ports"), {})
    for subnet in layout.subnets:
        yield dhcp_row(layout, subnet)
    asks_for_address = "(ip4 && udp.dst == 67) || (ip6 && udp.dst == 547)"
    servers = ["255.255.255.255", *(str(gateway_of(s)) for s in layout.subnets if s.version == 4)]
    is_to_server = f"(ip4.dst == {{{', '.join(servers)}}} || ip6.dst == ff02::1:2)"
    match = f"{is_to_server} && ({asks_for_address})"
    yield acl(layout.in_switch("acls"), "from-lport", ALLOW_ANYWAY, match, "allow")
    yield from _way_in_for_hosts(layout)


def inside_port(layout: Layout) -> str:
    return f"{layout.uid}-inside"


def router_port(layout: Layout, name: str, columns: dict[str, Value]) -> Row:
    columns = {"mac": mac_for(name), **columns}
    return named_row("Logical_Router_Port", name, columns, layout.in_router("ports"))


def port_to_router(its_port: str, switch: Link, options: dict[str, str]) -> Row:
    columns: dict[str, Value] = {
        "type": "router",
        "addresses": texts("router"),
        "options": {"router-port": its_port, **options},
    }
    return named_row("Logical_Switch_Port", f"{its_port}-switch", columns, switch)


def dhcp_id(layout: Layout, subnet: Subnet) -> uuid.UUID:
    return id_of("DHCP_Options", f"{layout.uid}/{subnet}")


def dhcp_row(layout: Layout, subnet: Subnet, later_port: str = "") -> Row:
    """The subnet's. A port that is not its Machine's first has its own, which names no router."""
    options = _dhcp_options(layout, subnet)
    if later_port:
        del options["router"]
    columns: dict[str, Value] = {"cidr": str(subnet), "options": options}
    return Row("DHCP_Options", f"{later_port or layout.uid}/{subnet}", columns)


def name_row(layout: Layout, owner: str, name: str, addresses: Iterable[Address]) -> Row:
    answer = " ".join(map(str, addresses))
    records = {name.lower(): answer, f"{name.lower()}.{_DOMAIN}": answer}
    return Row("DNS", owner, {"records": records}, (layout.in_switch("dns_records"),))


def _dhcp_options(layout: Layout, subnet: Subnet) -> dict[str, str]:
    gateway = gateway_of(subnet)
    mac = mac_for(inside_port(layout))
    # OVN answers for the Network's own names, whichever server a guest asks.
    servers = [each for each in layout.name_servers if each.version == subnet.version]
    dns = "{" + ", ".join(map(str, servers or [gateway])) + "}"
    if subnet.version == 6:
        return {"server_id": mac, "dns_server": dns, "domain_search": f'"{_DOMAIN}"'}
    return {
        "server_id": str(gateway),
        "server_mac": mac,
        "lease_time": str(_LEASE),
        "router": str(gateway),
        "mtu": str(layout.mtu),
        "dns_server": dns,
        "domain_name": f'"{_DOMAIN}"',
    }


def _way_in_for_hosts(layout: Layout) -> Iterator[Row]:
    """A host may connect to its guests, whatever their policies say. They can only answer."""
    port = host_port_name(layout.uid)
    columns: dict[str, Value] = {"type": "localport", "addresses": texts(f"{HOST_MAC} {_HOSTS}")}
    yield named_row("Logical_Switch_Port", port, columns, layout.in_switch("ports"))
    yield layout.route(HOST_ADDRESSES, _HOSTS, inside_port(layout))
    acls = layout.in_switch("acls")
    is_answer = f"ip4.dst == {HOST_ADDRESSES} && {_HAS_ACK}"
    yield acl(acls, "to-lport", ALLOW_ANYWAY, f'inport == "{port}" && ip4 && tcp', "allow")
    yield acl(acls, "to-lport", ALLOW_ANYWAY, f'outport == "{port}" && {is_answer}', "allow")
    yield acl(acls, "to-lport", DENY_ANYWAY, f'outport == "{port}"', "drop")


def peering_rows(
    layout: Layout, other_uid: str, ours: Sequence[Subnet], theirs: Sequence[Subnet]
) -> Iterator[Row]:
    """`ours` and `theirs` are the ranges that reach each other."""
    name = f"{layout.uid}-to-{other_uid}"
    our_end, their_end = (1, 2) if layout.uid < other_uid else (2, 1)
    columns: dict[str, Value] = {
        "networks": texts(*(f"{link[our_end]}/{link.prefixlen}" for link in _LINK.values())),
        "peer": texts(f"{other_uid}-to-{layout.uid}"),
    }
    yield router_port(layout, name, columns)
    for destination in theirs:
        yield layout.route(destination, _LINK[destination.version][their_end], name)
    # Otherwise the other Network could send as anyone, and on to our other peers and the outside.
    yield _rule(layout, DENY, f'inport == "{name}"', "drop")
    for version in (4, 6):
        sources = ", ".join(str(each) for each in theirs if each.version == version)
        targets = ", ".join(str(each) for each in ours if each.version == version)
        if sources and targets:
            between = f"ip{version}.src == {{{sources}}} && ip{version}.dst == {{{targets}}}"
            yield _rule(layout, ALLOW, f'inport == "{name}" && {between}', "allow")


def _rule(layout: Layout, priority: int, match: str, action: str) -> Row:
    columns: dict[str, Value] = {"priority": priority, "match": match, "action": action}
    return Row("Logical_Router_Policy", match, columns, (layout.in_router("policies"),))
