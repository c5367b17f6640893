"""WireGuard beneath OVN's tunnels.

Each host has an address that follows from its pool's name, and only WireGuard leads there. So
while a link or a key is missing, traffic stops, and never goes in the clear.
"""

import base64
import hashlib
import ipaddress
import socket
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from poollet.api.networks.chassis import WIREGUARD_PORT, Settings
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.base.kernel import netlink
from poollet.base.options import Endpoint
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread

LINK = "poollet-wg"
_ADDRESSES = ipaddress.IPv6Network("fd70:6f6f:6c65::/48")
_NO_RULES = "table ip6 poollet-wireguard\ndelete table ip6 poollet-wireguard\n"
# The kernel would also take those addresses from any other link, where they prove nothing.
_RULES = f"""{_NO_RULES}
table ip6 poollet-wireguard {{
    chain input {{
        type filter hook input priority filter - 1
        ip6 saddr {_ADDRESSES} iifname != {{ "{LINK}", "lo" }} drop
    }}
}}
"""


def address_of(pool_name: str) -> str:
    number = int.from_bytes(hashlib.sha256(pool_name.encode()).digest())
    return str(_ADDRESSES[number % _ADDRESSES.num_addresses])


async def set_up(pool_name: str, settings: Settings, folder: Path) -> str:
    """Gives the host's public key."""
    key = await in_thread(_own_key, folder)
    await output_of("nft", "-f", "-", given=_RULES.encode())
    await in_thread(_make_link, address_of(pool_name), settings.link_mtu)
    lines = ["[Interface]", f"PrivateKey={_text(key.private_bytes_raw())}"]
    lines.append(f"ListenPort={WIREGUARD_PORT}")
    for name, peer in settings.peers.items():
        if name != pool_name:
            lines += ["[Peer]", f"PublicKey={peer.public_key}", f"AllowedIPs={address_of(name)}"]
            lines.append(f"Endpoint={Endpoint(peer.address, WIREGUARD_PORT)}")
    await output_of("wg", "syncconf", LINK, "/dev/stdin", given="\n".join(lines).encode())
    return _text(key.public_key().public_bytes_raw())


async def remove() -> None:
    if LINK in dict(await in_thread(socket.if_nameindex)).values():
        await output_of("nft", "-f", "-", given=_NO_RULES.encode())
        await in_thread(_delete_link)


def _own_key(folder: Path) -> X25519PrivateKey:
    path = make_dir(folder, PRIVATE) / "wireguard.key"
    if not path.exists():
        write_file(path, X25519PrivateKey.generate().private_bytes_raw())
    return X25519PrivateKey.from_private_bytes(path.read_bytes())


def _text(key: bytes) -> str:
    return base64.b64encode(key).decode()


def _make_link(address: str, mtu: int) -> None:
    """Guests from before the encryption send larger packets. With this MTU those go in pieces."""
    with netlink(f"set WireGuard's link {LINK} up") as kernel:
        if not kernel.link_lookup(ifname=LINK):
            kernel.link("add", ifname=LINK, kind="wireguard")
        index = socket.if_nametoindex(LINK)
        kernel.link("set", index=index, mtu=mtu, state="up")
        if not list(kernel.get_addr(index=index, address=address)):
            kernel.addr("add", index=index, address=address, prefixlen=_ADDRESSES.prefixlen)
        # It stays if the link goes, so that the default route never takes its place.
        kernel.route("replace", dst=str(_ADDRESSES), type="unreachable", priority=1 << 20)


def _delete_link() -> None:
    with netlink(f"delete {LINK}") as kernel:
        kernel.link("del", index=socket.if_nametoindex(LINK))
