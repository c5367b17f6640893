"""The WireGuard link that carries the tunnels of bridges and of OVN.

Each host has an address that follows from its pool's name, and only WireGuard leads there. So
while a link or a key is missing, traffic stops, and never goes in the clear.
"""

import base64
import hashlib
import ipaddress
import socket
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from iri.keys import WIREGUARD_LINK
from poollet.api.networks.peers import WIREGUARD_PORT
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.base.kernel import netlink
from poollet.base.nftables import Tables
from poollet.base.options import Endpoint
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread

_ADDRESSES = ipaddress.IPv6Network("fd70:6f6f:6c65::/48")
_LEAST_MTU = 1570  # a guest's full frame in VXLAN. What the hosts' link can't take goes in pieces
# The kernel would also take those addresses from any other link, where they prove nothing.
_RULES = f"""
table ip6 poollet-wireguard; delete table ip6 poollet-wireguard
table ip6 poollet-wireguard {{
    chain input {{
        type filter hook input priority filter - 1
        ip6 saddr {_ADDRESSES} iifname != {{ "{WIREGUARD_LINK}", "lo" }} drop
        iifname "{WIREGUARD_LINK}" meta l4proto != {{ udp, ipv6-icmp }} drop
    }}
}}
"""
_tables = Tables()


class FarEnd(NamedTuple):
    """Another host, as WireGuard knows it."""

    public_key: str
    address: str


def address_of(pool_name: str) -> str:
    number = int.from_bytes(hashlib.sha256(pool_name.encode()).digest())
    return str(_ADDRESSES[number % _ADDRESSES.num_addresses])


async def set_up(pool_name: str, peers: Mapping[str, FarEnd], mtu: int, key_file: Path) -> str:
    """`peers` are by pool. Gives the host's public key."""
    key = await in_thread(_own_key, key_file)
    await _tables.load(_RULES)
    await in_thread(_make_link, address_of(pool_name), max(mtu, _LEAST_MTU))
    own = "[Interface]", f"PrivateKey={_text(key.private_bytes_raw())}"
    config = "\n".join([*own, f"ListenPort={WIREGUARD_PORT}", *_sections(peers)])
    await output_of("wg", "syncconf", WIREGUARD_LINK, "/dev/stdin", given=config.encode())
    return _text(key.public_key().public_bytes_raw())


async def answering_keys() -> set[str]:
    """Of the hosts with which a handshake has succeeded."""
    lines = (await output_of("wg", "show", WIREGUARD_LINK, "latest-handshakes")).decode()
    return {key for key, when in map(str.split, lines.splitlines()) if when != "0"}


def _sections(peers: Mapping[str, FarEnd]) -> Iterator[str]:
    by_key = defaultdict(list)
    for name, peer in sorted(peers.items()):
        by_key[peer.public_key].append(name)
    for key, names in by_key.items():
        # By the keep-alive, the host that learns last of the other begins the handshake at once.
        yield from ("[Peer]", f"PublicKey={key}", "PersistentKeepalive=25")
        yield f"AllowedIPs={','.join(map(address_of, names))}"
        if len(names) == 1:  # else one has copied the key, and its holder finds us by itself
            yield f"Endpoint={Endpoint(peers[names[0]].address, WIREGUARD_PORT)}"


def _own_key(path: Path) -> X25519PrivateKey:
    if not path.exists():
        make_dir(path.parent, PRIVATE)
        write_file(path, X25519PrivateKey.generate().private_bytes_raw())
    return X25519PrivateKey.from_private_bytes(path.read_bytes())


def _text(key: bytes) -> str:
    return base64.b64encode(key).decode()


def _make_link(address: str, mtu: int) -> None:
    with netlink(f"make WireGuard's link {WIREGUARD_LINK}") as kernel:
        if not kernel.link_lookup(ifname=WIREGUARD_LINK):
            kernel.link("add", ifname=WIREGUARD_LINK, kind="wireguard")
    with netlink(f"give {WIREGUARD_LINK} an IPv6 address") as kernel:
        index = socket.if_nametoindex(WIREGUARD_LINK)
        kernel.link("set", index=index, mtu=mtu, state="up")
        if not list(kernel.get_addr(index=index, address=address)):
            kernel.addr("add", index=index, address=address, prefixlen=_ADDRESSES.prefixlen)
        # It stays if the link goes, so that the default route never takes its place.
        kernel.route("replace", dst=str(_ADDRESSES), type="unreachable", priority=1 << 20)
