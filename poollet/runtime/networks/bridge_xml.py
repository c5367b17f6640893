"""The libvirt network, the filter and the DHCP entry behind a NIC on a bridge."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from poollet.base.addresses import Address
from poollet.base.options import Subnet
from poollet.runtime.domain.markup import tag, text_of
from poollet.runtime.model.device import derived_uuid
from poollet.runtime.networks.subnets import gateway

_DNSMASQ = "http://libvirt.org/schemas/network/dnsmasq/1.0"
ElementTree.register_namespace("dnsmasq", _DNSMASQ)

RELOAD_MARK = text_of(tag("txt", name="poollet.invalid", value="reload"))
# An IPv6 lease can't be handed over, so it runs out soon: the address may go to another guest.
_LEASE_TIME = {4: "12h", 6: "2m"}
_NO_ROUTER = "norouter"  # a tag of dnsmasq's


def network_xml(
    name: str, subnets: Sequence[Subnet], hosts: Path, mtu: int | None, *, nat: bool
) -> str:
    # libvirt's own <dhcp> knows one subnet of a family, and no MACs for IPv6.
    settings = [f"dhcp-hostsfile={hosts}", "dhcp-authoritative", "dhcp-ignore-clid"]
    # Without NAT, libvirt names no router, but a Network's subnets must reach each other.
    settings.append(f"dhcp-option=tag:known,tag:!{_NO_ROUTER},option:router,0.0.0.0")
    settings.append(f"dhcp-option=tag:{_NO_ROUTER},option:router")
    if mtu:  # the bridge itself takes full frames, as other hosts' guests may have a larger one
        settings.append(f"dhcp-option-force=option:mtu,{mtu}")
    for subnet in subnets:
        mask = subnet.netmask if subnet.version == 4 else subnet.prefixlen
        settings.append(f"dhcp-range={subnet.network_address},static,{mask}")
    has_ipv6 = any(subnet.version == 6 for subnet in subnets)
    # With a <dhcp> for a family, libvirt keeps its leases, and lets no guest pick its own address.
    firsts = {subnet.version: subnet for subnet in reversed(subnets)}.values()
    dhcp = {each: tag("dhcp", tag("host", name="gateway", ip=gateway(each))) for each in firsts}
    return text_of(
        tag(
            "network",
            tag("name", name),
            tag("forward", tag("nat", ipv6="yes" if has_ipv6 else None), mode="nat")
            if nat
            else None,
            tag("bridge", name=name, stp="off", delay=0),
            tag("mac", address=_gateway_mac(name)),
            *(
                tag(
                    "ip",
                    dhcp.get(subnet),
                    family=f"ipv{subnet.version}",
                    address=gateway(subnet),
                    prefix=subnet.prefixlen,
                )
                for subnet in subnets
            ),
            tag(
                f"{{{_DNSMASQ}}}options",
                *(tag(f"{{{_DNSMASQ}}}option", value=setting) for setting in settings),
            ),
            ipv6="yes",
        )
    )


def _gateway_mac(bridge: str) -> str:
    """The same on every host, so that a guest that has moved still finds its gateway."""
    return (b"\x06" + hashlib.sha256(bridge.encode()).digest()[:5]).hex(":")


def folder_in(network: str) -> Path | None:
    """The one from which its DHCP server reads."""
    values = (
        each.get("value", "") for each in ElementTree.fromstring(network).findall(".//{*}option")
    )
    return next(
        (Path(v.partition("=")[2]) for v in values if v.startswith("dhcp-hostsfile=")), None
    )


def subnets_in(network: str) -> list[Subnet]:
    return [
        ipaddress.ip_network(f"{ip.get('address')}/{ip.get('prefix')}", strict=False)
        for ip in ElementTree.fromstring(network).findall("ip")
    ]


def dhcp_entry(
    mac: str, addresses: Sequence[Address], hostname: str, leases: Mapping[str, str]
) -> str:
    """DHCP hands out one IPv4 address, the first, and every IPv6 address."""
    lines = []
    name = hostname.partition(".")[0]
    if name in ("ignore", "infinite") or name.rstrip("smhdwSMHDW").isdigit():
        name = ""  # dnsmasq would take it for a keyword, or for a lease time
    if ipv4 := next((address for address in addresses if address.version == 4), None):
        # When both are listed, dnsmasq takes the lease from the address's last holder.
        macs = dict.fromkeys([mac, leases.get(str(ipv4), mac)])
        lines.append([*macs, str(ipv4), name, _LEASE_TIME[4]])
    if ipv6 := [f"[{address}]" for address in addresses if address.version == 6]:
        lines.append([mac, *ipv6, name, _LEASE_TIME[6]])
    return "".join(",".join(filter(None, line)) + "\n" for line in lines)


def with_router(entry: str, *, wanted: bool) -> str:
    """The same DHCP entry, with or without a default route for IPv4."""
    tag_field = f"set:{_NO_ROUTER},"
    plain = entry.replace(tag_field, "")
    return plain if wanted else re.sub(r"(?<=,)(?=\d+\.\d+\.\d+\.\d+,)", tag_field, plain)


def empty_filter_xml(name: str) -> str:
    return text_of(tag("filter", tag("uuid", derived_uuid(name)), name=name, chain="root"))


def binding_xml(tap: str, filter_name: str) -> str:
    owner = tag("owner", tag("name", filter_name), tag("uuid", derived_uuid(filter_name)))
    parts = tag("portdev", name=tap), tag("mac", address="02:00:00:00:00:00")
    return text_of(tag("filterbinding", owner, *parts, tag("filterref", filter=filter_name)))


def filter_xml(name: str, mac: str, addresses: Sequence[Address]) -> str:
    """What the guest may send. Rules apply in order, and the last drops the rest.

    A NIC without addresses gets one from a LAN's own DHCP, so it is held only to its MAC.
    """
    own = {"srcmacaddr": mac}
    rules: list[tuple[str, Element]] = [
        ("drop", tag("ip", protocol="udp", srcportstart=67)),  # posing as the DHCP server
        ("accept", tag("ip", **own, srcipaddr="0.0.0.0", protocol="udp", dstportstart=67)),
        ("accept", tag("arp", **own, arpsrcmacaddr=mac, arpsrcipaddr="0.0.0.0")),
        ("accept", tag("rarp", **own)),  # by which QEMU announces a guest that has moved
        ("drop", tag("ipv6", protocol="udp", srcportstart=547)),
        ("drop", tag("ipv6", protocol="icmpv6", type=134)),  # posing as a router
        ("drop", tag("ipv6", protocol="icmpv6", type=137)),  # redirects
        ("accept", tag("ipv6", **own, srcipaddr="fe80::", srcipmask=10)),
        ("accept", tag("ipv6", **own, srcipaddr="::", srcipmask=128, protocol="icmpv6")),
    ]
    for address in addresses:
        if address.version == 4:
            rules.append(("accept", tag("ip", **own, srcipaddr=address)))
            rules.append(("accept", tag("arp", **own, arpsrcmacaddr=mac, arpsrcipaddr=address)))
        else:
            rules.append(("accept", tag("ipv6", **own, srcipaddr=address)))
    if not addresses:
        rules.append(("accept", tag("arp", **own, arpsrcmacaddr=mac)))
        rules.append(("accept", tag("ip", **own)))
        rules.append(("accept", tag("ipv6", **own)))
    rules.append(("drop", tag("mac")))
    return text_of(
        tag(
            "filter",
            tag("uuid", derived_uuid(name)),
            *(
                tag("rule", match, action=action, direction="out", priority=number)
                for number, (action, match) in enumerate(rules)
            ),
            name=name,
            chain="root",
        )
    )
