"""Asks the kernel about links and routes, and changes tunnels. Every call blocks."""

import ipaddress
import socket
from collections.abc import Iterable
from typing import Any, NamedTuple

from poollet.base.kernel import netlink
from poollet.base.options import Subnet

_FLOODED = "00:00:00:00:00:00"  # a tunnel sends broadcasts to each peer under this MAC
_RESOLVE_NOW = 0x01  # NTF_USE
_SET_BY_HAND = 0xC0  # NUD_PERMANENT, NUD_NOARP
_ROUTES_TO_NOWHERE = {6: "blackhole", 7: "unreachable", 8: "prohibit"}


class Vxlan(NamedTuple):
    """A VXLAN tunnel's settings."""

    number: int
    local: str
    port: int
    link: int = 0  # the index of the only device that it sends by


class Link(NamedTuple):
    """A network device."""

    ifindex: int
    mtu: int
    master: int | None  # the index of its bridge
    vxlan: Vxlan | None


def host_routes() -> list[tuple[Subnet, str]]:
    """Each destination with its device, in all tables, default routes aside."""
    with netlink("list routes") as kernel:
        names = {link["index"]: link.get("ifname") for link in kernel.get_links()}
        return [
            (
                ipaddress.ip_network((route.get("dst"), route["dst_len"]), strict=False),
                _ROUTES_TO_NOWHERE.get(route["type"]) or names.get(route.get("oif"), "links"),
            )
            for family in (socket.AF_INET, socket.AF_INET6)
            for route in kernel.route("dump", family=family)
            if route["dst_len"] and route["family"] == family
        ]


def links() -> dict[str, Link]:
    with netlink("list links") as kernel:
        return {
            link.get("ifname"): Link(
                link["index"], link.get("mtu"), link.get("master"), _vxlan(link)
            )
            for link in kernel.get_links()
        }


def is_bridge(name: str) -> bool:
    return any(link.get(("linkinfo", "kind")) == "bridge" for link in _links_named(name))


def filters_vlans(bridge: str) -> bool:
    return any(link.get(("linkinfo", "data", "br_vlan_filtering")) for link in _links_named(bridge))


def _links_named(name: str) -> list[Any]:
    with netlink("list links") as kernel:
        return [link for link in kernel.get_links() if link.get("ifname") == name]


def neighbours(link: str, ask_for: Iterable[str] = ()) -> dict[str, str]:
    """The MAC behind each address on the link, as far as the kernel knows.

    It starts to resolve those that we `ask_for`, which sends nothing but ARP or its IPv6 twin.
    """
    index = socket.if_nametoindex(link)
    with netlink(f"find neighbours on {link}") as kernel:
        entries = list(kernel.neigh("dump", ifindex=index))
        by_hand = {each.get("dst") for each in entries if each["state"] & _SET_BY_HAND}
        for address in set(ask_for) - by_hand:  # asking would make such an entry an ordinary one
            kernel.neigh("replace", ifindex=index, dst=address, state=0, flags=_RESOLVE_NOW)
        return {each.get("dst"): each.get("lladdr") for each in entries if each.get("lladdr")}


def add_tunnel(name: str, vxlan: Vxlan, bridge: Link) -> None:
    local: dict[str, object] = {
        "vxlan_local6" if ":" in vxlan.local else "vxlan_local": vxlan.local
    }
    if vxlan.link:
        local["vxlan_link"] = vxlan.link
    with netlink(f"make the tunnel {name}") as kernel:
        kernel.link(
            "add",
            ifname=name,
            kind="vxlan",
            vxlan_id=vxlan.number,
            vxlan_port=vxlan.port,
            mtu=bridge.mtu,
            master=bridge.ifindex,
            state="up",
            **local,
        )


def delete_link(link: Link) -> None:
    with netlink("delete a tunnel") as kernel:
        kernel.link("del", index=link.ifindex)


def set_tunnel_peers(name: str, peers: set[str], link: int) -> None:
    """Broadcasts go to all peers, and the kernel learns from the answers who is where."""
    way = {"via_ifindex": link} if link else {}
    with netlink(f"set the peers of {name}") as kernel:
        index = socket.if_nametoindex(name)
        entries = kernel.fdb("dump", ifindex=index)
        places = {(each.get("lladdr"), each.get("dst")) for each in entries if each.get("dst")}
        for peer in peers - {peer for mac, peer in places if mac == _FLOODED}:
            kernel.fdb("append", ifindex=index, lladdr=_FLOODED, dst=peer, **way)
        gone = [(mac, peer) for mac, peer in places if peer not in peers]
        for mac, peer in gone:
            if mac == _FLOODED:
                kernel.fdb("del", ifindex=index, lladdr=mac, dst=peer, **way)
            else:
                kernel.fdb("del", ifindex=index, lladdr=mac)
        if gone:  # or the bridge would go on sending by this tunnel to those who are behind another
            kernel.brport("set", index=index, flush=True)


def _vxlan(link: Any) -> Vxlan | None:
    if link.get(("linkinfo", "kind")) != "vxlan":
        return None
    data = link.get(("linkinfo", "data"))
    local = data.get("vxlan_local") or data.get("vxlan_local6")
    return Vxlan(data.get("vxlan_id"), local, data.get("vxlan_port"), data.get("vxlan_link") or 0)
