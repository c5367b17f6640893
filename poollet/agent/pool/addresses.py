"""The addresses at which the API server reaches this host."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from pathlib import Path

import msgspec
import psutil

from poollet.api.compute import ADDRESS_TYPES, PoolAddress
from poollet.base.documents import convert, read_documents
from poollet.base.errors import Fatal
from poollet.options import AgentOptions


class _File(msgspec.Struct):
    addresses: list[PoolAddress]


def pool_addresses(options: AgentOptions) -> list[PoolAddress]:
    if options.addresses_filename:
        return read_addresses(options.addresses_filename)
    ip = options.addresses_ip_override or _first_ip()
    name = options.addresses_hostname_override or socket.gethostname().lower()
    found = [
        PoolAddress(type="InternalIP", address=ip),
        PoolAddress(type="InternalDNS", address=name),
    ]
    return [_checked(each, "--addresses-ip-override") for each in found if each.address]


def first_ip_address(addresses: Sequence[PoolAddress]) -> str:
    """The one at which other hosts reach a pool."""
    kinds = "InternalIP", "ExternalIP"
    return next((each.address for kind in kinds for each in addresses if each.type == kind), "")


def read_addresses(path: Path) -> list[PoolAddress]:
    addresses = []
    for document in read_documents(path):
        listed = document if "addresses" in document else {"addresses": [document]}
        addresses += convert(listed, _File, path).addresses
    if not addresses:
        raise Fatal(f"{path} lists no addresses")
    return [_checked(each, path) for each in addresses]


def _checked(entry: PoolAddress, source: object) -> PoolAddress:
    if entry.type not in ADDRESS_TYPES:
        raise Fatal(f"{source}: the type {entry.type!r} is none of {', '.join(ADDRESS_TYPES)}")
    if entry.type.endswith("IP"):
        try:
            ipaddress.ip_address(entry.address)
        except ValueError:
            raise Fatal(f"{source}: {entry.address!r} is no IP address") from None
    elif not re.fullmatch(r"[-\w.:]{1,253}", entry.address, re.ASCII):
        raise Fatal(f"{source}: {entry.address!r} is no host name")
    return entry


def _first_ip() -> str:
    """IPv4 first, and not of a bridge that only guests are on."""
    candidates = [
        ipaddress.ip_address(each.address.partition("%")[0])
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6)
        and not name.startswith(("plt", "virbr"))
    ]
    usable = [ip for ip in candidates if not (ip.is_loopback or ip.is_link_local)]
    return str(min(usable, key=lambda ip: ip.version)) if usable else ""
