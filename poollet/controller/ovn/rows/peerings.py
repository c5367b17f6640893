"""One Network's half of a link between two routers."""

import ipaddress
from collections.abc import Iterator, Sequence

from poollet.base.options import Subnet
from poollet.controller.ovn.rows.layout import Layout
from poollet.controller.ovn.rows.network import router_port
from poollet.controller.ovn.rows.row import ALLOW, DENY, Row, Value, texts

# All links have the same addresses, since each route names its port.
_LINK = {4: ipaddress.ip_network("169.254.62.0/30"), 6: ipaddress.ip_network("100::/126")}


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
