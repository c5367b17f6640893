"""Which IP addresses are private, and which are this host's."""

import ipaddress
import socket
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address
PRIVATE_RANGES = tuple(
    map(
        ipaddress.ip_network,
        ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
    )
)


def is_private(address: Address) -> bool:
    return any(address in each for each in PRIVATE_RANGES)


def own_interfaces(besides: tuple[str, ...] = ()) -> list[IPv4Interface | IPv6Interface]:
    """Each address with its subnet, loopback and link-local ones aside. It blocks.

    `besides` are the starts of the names of links that are left out.
    """
    import psutil

    found = []
    for name, listed in sorted(psutil.net_if_addrs().items()):
        for each in listed:
            if each.family in (socket.AF_INET, socket.AF_INET6) and not name.startswith(besides):
                length = int(ipaddress.ip_address(each.netmask or "::")).bit_count()
                found.append(ipaddress.ip_interface(f"{each.address.partition('%')[0]}/{length}"))
    return [each for each in found if not (each.ip.is_loopback or each.ip.is_link_local)]


def address_towards(server: str) -> str:
    """Ours on the route to that URL. Nothing is sent. It blocks."""
    url = urlsplit(server)
    family, *_, place = socket.getaddrinfo(url.hostname, url.port or 443)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect(place)
        return str(route.getsockname()[0])
