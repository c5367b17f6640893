"""Chooses subnets that no other namespace has, since bridges on one host can't share one."""

import contextlib
import hashlib
import ipaddress
from collections.abc import Sequence
from ipaddress import IPv4Network

from iri.keys import SUBNETS
from poollet.api.core import Namespace
from poollet.api.meta import Key
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network
from poollet.api.tenants import TENANT, own_subnets
from poollet.base.errors import Fatal
from poollet.base.options import Subnet
from poollet.client.session import Session
from poollet.kube.client import Scope
from poollet.kube.errors import Denied

_ALL = IPv4Network("10.128.0.0/9")


async def free_subnet(session: Session, name: str) -> IPv4Network:
    """For that namespace's default Network. Who can't see the others goes by chance."""
    own: list[Subnet] = []
    with contextlib.suppress(Denied):
        namespace = await session.kube.get(Namespace, Key("", name))
        own = own_subnets(namespace) if namespace else []
    for each in own:
        if isinstance(each, IPv4Network):
            return next(each.subnets(new_prefix=max(24, each.prefixlen)))
    return _first_free(name, 24, await _taken(session, besides=name))


async def subnets_for(session: Session, tenant: Namespace, asked: Sequence[str]) -> list[Subnet]:
    """A tenant's ranges. One that had none keeps what its Networks have, beside the new ones."""
    if not asked and own_subnets(tenant):
        return own_subnets(tenant)
    of_tenants = await _of_tenants(session, besides=tenant.name)
    chosen = [_parsed(each) for each in asked]
    for subnet in chosen:
        if owner := next((name for each, name in of_tenants if _overlap(subnet, each)), None):
            raise Fatal(f"--subnet {subnet} overlaps a range of tenant {owner}")
    if chosen:
        return chosen
    in_use = await _in_use(session, Scope(tenant.name))
    kept = [each for each in in_use if not any(_overlap(each, other) for other, _ in of_tenants)]
    unique_local = b"\xfd" + hashlib.sha256(tenant.name.encode()).digest()[:5] + bytes(10)
    fresh = _first_free(tenant.name, 20, await _taken(session, besides=tenant.name))
    return list(dict.fromkeys([fresh, ipaddress.IPv6Network((unique_local, 48)), *kept]))


def _first_free(name: str, length: int, taken: Sequence[Subnet]) -> IPv4Network:
    size = 1 << (32 - length)
    count = _ALL.num_addresses // size
    first = int.from_bytes(hashlib.sha256(name.encode()).digest())
    for number in range(first, first + count):
        subnet = IPv4Network((_ALL[number % count * size], length))
        if not any(_overlap(subnet, other) for other in taken):
            return subnet
    raise Fatal(f"Prefixes and tenants cover all of {_ALL}: give --subnet")


async def _taken(session: Session, besides: str) -> list[Subnet]:
    with contextlib.suppress(Denied):
        in_use = await _in_use(session, Scope())
        narrow = [each for each in in_use if each.prefixlen >= 16]  # a wider one is only cut from
        return [*narrow, *(each for each, _ in await _of_tenants(session, besides))]
    return []


async def _of_tenants(session: Session, besides: str) -> list[tuple[Subnet, str]]:
    tenants, _ = await session.kube.list(Namespace, Scope(labels=TENANT))
    return [(each, t.name) for t in tenants if t.name != besides for each in own_subnets(t)]


async def _in_use(session: Session, scope: Scope) -> list[Subnet]:
    prefixes, _ = await session.kube.list(Prefix, scope)
    networks, _ = await session.kube.list(Network, scope)
    texts = [
        each.spec.prefix or "" for each in prefixes if each.spec.prefix_length not in (32, 128)
    ]
    for network in networks:
        texts += network.metadata.annotations.get(SUBNETS, "").replace(",", " ").split()
    found = []
    for text in texts:
        with contextlib.suppress(ValueError):
            found.append(ipaddress.ip_network(text, strict=False))
    return [each for each in found if each.num_addresses > 1]


def _parsed(text: str) -> Subnet:
    try:
        return ipaddress.ip_network(text)
    except ValueError:
        raise Fatal(f"--subnet {text[:60]!r} is no range like 10.77.0.0/20") from None


def _overlap(one: Subnet, other: Subnet) -> bool:
    return one[0] in other or other[0] in one
