"""The switch that all Networks share, with public addresses, and each router's link to it."""

import ipaddress
from collections.abc import Iterator, Sequence

from poollet.api.networks.chassis import OUTSIDE
from poollet.base.options import Subnet
from poollet.controller.ovn.rows.layout import Layout
from poollet.controller.ovn.rows.network import port_to_router, router_port
from poollet.controller.ovn.rows.row import (
    ALLOW,
    DENY,
    DENY_ANYWAY,
    Address,
    Link,
    Row,
    Value,
    acl,
    group_name,
    named_row,
    port_group,
    texts,
)

_SWITCH = "poollet-outside"
_PORTS = Link("Logical_Switch", _SWITCH, "ports")
_EVERYWHERE = {4: ipaddress.ip_network("0.0.0.0/0"), 6: ipaddress.ip_network("::/0")}


def shared_rows() -> Iterator[Row]:
    yield named_row("Logical_Switch", _SWITCH, {})
    columns: dict[str, Value] = {
        "type": "localnet",
        "addresses": texts("unknown"),
        "options": {"network_name": OUTSIDE},
    }
    yield named_row("Logical_Switch_Port", f"{_SWITCH}-uplink", columns, _PORTS)


def uplink_rows(layout: Layout, gateway_hosts: Sequence[str]) -> Iterator[Row]:
    """The first of the hosts that is alive carries the Network's public traffic."""
    if not layout.uplinks:
        return
    name = f"{layout.uid}-outside"
    columns: dict[str, Value] = {
        "networks": texts(*(uplink.interface for uplink in layout.uplinks)),
        "options": {"gateway_mtu": str(layout.mtu)},
    }
    yield router_port(layout, name, columns)
    for place, chassis in enumerate(gateway_hosts):
        columns = {"chassis_name": chassis, "priority": len(gateway_hosts) - place}
        link = Link("Logical_Router_Port", name, "gateway_chassis")
        yield named_row("Gateway_Chassis", f"{name}-{chassis}", columns, link)
    port = port_to_router(name, _PORTS, {"nat-addresses": "router"})
    yield port
    yield from _guard(layout, port.name)
    for uplink in layout.uplinks:
        yield layout.route(_EVERYWHERE[uplink.gateway.version], uplink.gateway, name)
        yield from passes(layout, uplink.interface.ip)
    for subnet in layout.subnets:
        yield from source_nat(layout, subnet)


def source_nat(layout: Layout, inside: Subnet, owner: str = "") -> Iterator[Row]:
    uplink = layout.uplink(inside.version)
    if uplink and inside.version in layout.nat_versions:
        yield _nat(layout, owner, "snat", uplink.interface.ip, inside)


def virtual_ip_rows(layout: Layout, owner: str, public: Address, own: Address) -> Iterator[Row]:
    yield _nat(layout, owner, "dnat_and_snat", public, own)
    yield from passes(layout, public, owner)


def passes(layout: Layout, public: Address, owner: str = "") -> Iterator[Row]:
    """Lets one public address of the Network through its guard."""
    acls = _acls(layout)
    ip = f"ip{public.version}"
    is_from_it = f"{ip}.src == {public}"
    if public.version == 4:
        is_from_it = f"({is_from_it} || arp.spa == {public})"
    rows = [
        acl(acls, "from-lport", ALLOW, f"inport == @{acls.name} && {is_from_it}", "allow"),
        acl(acls, "to-lport", ALLOW, f"outport == @{acls.name} && {ip}.dst == {public}", "allow"),
    ]
    for row in rows:
        yield row._replace(name=f"{owner}/{row.name}")  # the address may pass to another owner


def _guard(layout: Layout, port: str) -> Iterator[Row]:
    """A router would also forward what no NAT has touched, in both directions."""
    acls = _acls(layout)
    leaving = f"inport == @{acls.name}"
    coming = f"outport == @{acls.name}"
    yield port_group(acls.name, [port])
    yield acl(acls, "from-lport", DENY, f"{leaving} && (ip || arp)", "drop")
    yield acl(acls, "to-lport", DENY, f"{coming} && ip", "drop")
    yield acl(acls, "from-lport", ALLOW, f"{leaving} && nd", "allow")
    yield acl(acls, "to-lport", ALLOW, f"{coming} && nd", "allow")
    yield acl(acls, "from-lport", DENY_ANYWAY, f"{leaving} && ip4.dst == 169.254.0.0/16", "drop")


def _acls(layout: Layout) -> Link:
    return Link("Port_Group", group_name(layout.uid, "outside"), "acls")


def _nat(layout: Layout, owner: str, kind: str, public: Address, inside: Address | Subnet) -> Row:
    columns = {"type": kind, "external_ip": str(public), "logical_ip": str(inside)}
    return Row("NAT", f"{layout.uid}/{owner}/{columns}", columns, (layout.in_router("nat"),))
