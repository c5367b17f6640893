"""The nftables rules that keep guests from hosts, and from each other's IPv6 addresses. Pure."""

import ipaddress
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

CEPH_MONITORS = 3300, 6789  # a monitor names the others, by both protocols
_CEPH_DAEMONS = "6800-7568"  # the ports that Ceph's OSDs choose from


class Guarded(NamedTuple):
    """All that the rules are made from."""

    open_ports: Sequence[str] = ()  # like 80, 53/udp or 8000-8010
    hosts: Sequence[str] = ()
    public_ranges: Sequence[str] = ()
    name_servers: Sequence[str] = ()
    addresses_by_mac: Mapping[str, Sequence[str]] = {}
    # The kernel adds these to those that it has, so a restart forgets none.
    bridges: Collection[str] = ()  # of the operator's libvirt networks
    qemu_users: Collection[int] = ()  # as whom isolated guests connect
    ceph_ports: Collection[int] = ()  # of the monitors that QEMU needs


# Only the first packet of a TCP connection is refused, so the rules end none that is older.
_HOSTS = """
table inet poollet-guests {{
    set bridges {{ type ifname; }}
    set qemu {{ type uid; }}
    set monitors {{ type inet_service; }}
    set daemons {{ type inet_service; flags interval; }}
}}
flush table inet poollet-guests
{additions}
table inet poollet-guests {{
    chain to_a_host {{
        {opened}
        tcp flags & (syn | ack) == syn reject with tcp reset
        meta l4proto tcp accept
        ct state established,related accept
        icmp type echo-request accept
        icmpv6 type {{ echo-request, nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit,
            mld-listener-report, mld2-listener-report }} accept
        drop
    }}
    chain to_the_gateway {{
        udp dport {{ 67, 547 }} fib daddr . iif type {{ local, broadcast, multicast }} accept
        meta l4proto {{ tcp, udp }} th dport 53 fib daddr . iif type local accept
        goto to_a_host
    }}
    chain beyond {{
        ip daddr 169.254.0.0/16 reject
        ip6 daddr fe80::/10 reject
        ct status dnat goto to_a_host
        {other_hosts}
    }}
    chain from_qemu {{
        ct direction reply accept
        {name_servers}
        tcp dport @monitors accept
        tcp dport @daemons accept
        fib daddr type != unicast goto to_a_host
        goto beyond
    }}
    chain input {{
        type filter hook input priority filter - 5
        iifname "plt*" goto to_the_gateway
        iifname @bridges goto to_the_gateway
        iifname "plo*" goto to_a_host
        {public}
    }}
    chain forward {{
        type filter hook forward priority filter - 5
        iifname "plt*" oifname != "plt*" goto beyond
        iifname @bridges oifname != @bridges goto beyond
        {public_to_containers}
    }}
    chain output {{
        type filter hook output priority filter - 5
        meta skuid @qemu goto from_qemu
    }}
}}
"""
# libvirt's filters hold a guest to its source addresses, but can't see whom it answers for.
# A guest chooses its link-local address, so only those that follow from a MAC can be protected.
_NEIGHBOURS = """
table bridge poollet-guests; delete table bridge poollet-guests
table bridge poollet-guests {{
    chain not_its_address {{ @th,64,10 0x3fa @th,152,16 != 0xfffe accept; drop; }}
    chain discovery {{
        {rules}
    }}
    chain prerouting {{
        type filter hook prerouting priority filter
        icmpv6 type {{ nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert }} goto discovery
    }}
}}
"""


def ruleset(guarded: Guarded) -> str:
    sets: dict[str, Collection[object]] = {
        "bridges": [f'"{each}"' for each in guarded.bridges],
        "qemu": guarded.qemu_users,
        "monitors": {*guarded.ceph_ports, *CEPH_MONITORS} if guarded.ceph_ports else (),
        "daemons": [_CEPH_DAEMONS] if guarded.ceph_ports else [],
    }
    additions = (
        f"add element inet poollet-guests {name} {_set(members)}"
        for name, members in sets.items()
        if members
    )
    to_name_server = "meta l4proto { tcp, udp } th dport 53 accept"
    hosts = _HOSTS.format(
        additions="\n".join(additions),
        opened="\n".join(map(_accept_port, guarded.open_ports)),
        other_hosts=_for("daddr", guarded.hosts, "goto to_a_host"),
        name_servers=_for("daddr", guarded.name_servers, to_name_server),
        public=_for("saddr", guarded.public_ranges, 'iifname != "lo" goto to_a_host'),
        public_to_containers=_for("saddr", guarded.public_ranges, "ct status dnat goto to_a_host"),
    )
    nics = sorted(guarded.addresses_by_mac.items())
    rules = (rule for mac, addresses in nics for rule in _discovery(mac, addresses))
    return hosts + _NEIGHBOURS.format(rules="\n".join(rules))


def link_local_of(mac: str) -> ipaddress.IPv6Address:
    """By EUI-64."""
    octets = bytes.fromhex(mac.replace(":", ""))
    interface = bytes([octets[0] ^ 2, *octets[1:3], 0xFF, 0xFE, *octets[3:]])
    return ipaddress.IPv6Address(b"\xfe\x80" + bytes(6) + interface)


def _discovery(mac: str, addresses: Sequence[str]) -> Iterator[str]:
    link_local = link_local_of(mac)
    follows_from_a_mac = "ip6 saddr & ffc0::ff:ff00:0 == fe80::ff:fe00:0"
    yield f"ether saddr {mac} ip6 saddr != {link_local} {follows_from_a_mac} drop"
    own = [link_local, *(ipaddress.IPv6Address(each) for each in addresses if ":" in each)]
    is_anothers = " ".join(f"@th,64,128 != {int(each):#x}" for each in own)
    yield f"ether saddr {mac} icmpv6 type nd-neighbor-advert {is_anothers} goto not_its_address"


def _accept_port(entry: str) -> str:
    ports, _, protocol = entry.partition("/")
    return f"{protocol or 'tcp'} dport {ports} accept"


def _for(side: str, addresses: Sequence[str], then: str) -> str:
    rules = []
    for family, is_ipv6 in (("ip", False), ("ip6", True)):
        if listed := [each for each in addresses if (":" in each) == is_ipv6]:
            rules.append(f"{family} {side} {_set(listed)} {then}")
    return "\n".join(rules)


def _set(members: Iterable[object]) -> str:
    return f"{{ {', '.join(sorted(map(str, members)))} }}"
