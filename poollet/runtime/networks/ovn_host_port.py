"""The port by which the host reaches its guests on one OVN Network, made when first needed.

Networks may have the same subnets. So each such port has an address of its own, and a routing
table that serves only connections from that address.
"""

import hashlib
import socket
from ipaddress import IPv4Address

from iri.ovn import HOST_ADDRESSES, HOST_MAC, host_port_name
from poollet import ovs
from poollet.base.errors import Transient
from poollet.base.kernel import netlink
from poollet.base.tasks import in_thread

_MTU = 1279  # too small for IPv6, so no guest can announce itself as the host's router
_FIRST_TABLE = 0x706C0000
_SCOPE_HOST = 254
_PERMANENT = 0x80


def link_name(network_uid: str) -> str:
    return "plo" + hashlib.sha256(network_uid.encode()).hexdigest()[:12]


async def open_way(network_uid: str, bridge: str, guest_address: str, guest_mac: str) -> str:
    """Gives the address to connect from."""
    name = link_name(network_uid)
    if not await in_thread(_index_of, name):
        await ovs.vsctl(
            *("--may-exist", "add-port", bridge, name, "--", "set", "Interface", name),
            *("type=internal", f"mac={ovs.quoted(HOST_MAC)}", f"mtu_request={_MTU}"),
            f"external_ids:iface-id={host_port_name(network_uid)}",
        )
    return await in_thread(_configure, name, guest_address, guest_mac)


async def remove(network_uid: str) -> None:
    name = link_name(network_uid)
    if index := await in_thread(_index_of, name):
        await in_thread(_remove_rule, index)
        await ovs.vsctl("--if-exists", "del-port", name)


def _index_of(name: str) -> int:
    try:
        return socket.if_nametoindex(name)
    except OSError:
        return 0


def _address_and_table(index: int) -> tuple[IPv4Address, int]:
    number = index % HOST_ADDRESSES.num_addresses
    return HOST_ADDRESSES[number], _FIRST_TABLE + number


def _configure(name: str, guest_address: str, guest_mac: str) -> str:
    index = _index_of(name)
    if not index:
        raise Transient(f"Open vSwitch has not made the port {name}")
    address, table = _address_and_table(index)
    with netlink(f"set {name} up") as kernel:
        kernel.link("set", index=index, mtu=_MTU, state="up", noarp=True)
        # Of the host's scope, so that the kernel never picks it for other traffic.
        kernel.addr("replace", index=index, address=str(address), prefixlen=32, scope=_SCOPE_HOST)
        kernel.route("replace", dst="0.0.0.0/0", oif=index, table=table, scope="link")
        if not list(kernel.get_rules(family=socket.AF_INET, table=table)):
            kernel.rule("add", src=str(address), src_len=32, table=table, priority=100)
        kernel.neigh(
            "replace", ifindex=index, dst=guest_address, lladdr=guest_mac, state=_PERMANENT
        )
    return str(address)


def _remove_rule(index: int) -> None:
    _, table = _address_and_table(index)
    with netlink("remove a routing rule") as kernel:
        if list(kernel.get_rules(family=socket.AF_INET, table=table)):
            kernel.rule("del", table=table, priority=100)
