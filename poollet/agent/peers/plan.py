"""How this host reaches each other one, and which addresses are theirs. Pure."""

import contextlib
import ipaddress
from collections.abc import Collection, Iterable, Sequence

from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.peers.wireguard import address_of
from poollet.agent.pool.addresses import first_ip_address
from poollet.api.compute import MachinePool
from poollet.api.networks.peers import (
    MOST_ADDRESSES,
    TUNNEL_PORT,
    Peer,
    claimed_networks,
    granted_networks,
    peer_of,
)
from poollet.base.addresses import Address, is_private
from poollet.base.options import Subnet

Neighbours = dict[str, list[MachinePool]]  # by bridge, the other pools that have it


def neighbours_of(
    own: MachinePool, others: Iterable[MachinePool], tunnels: extension.Tunnels
) -> Neighbours:
    found: Neighbours = {name: [] for name in tunnels.networks}
    for pool in others:
        if pool.metadata.labels.get(TUNNEL_PORT) == str(tunnels.port) and _can_reach(own, pool):
            for name in claimed_networks(pool) & granted_networks(pool) & found.keys():
                found[name].append(pool)
    return found


def tunnel_peers(ours: Peer, neighbours: Neighbours, answering: Collection[str]) -> extension.Peers:
    """Two hosts that may talk in the clear do so until WireGuard has been seen to work."""
    peers = extension.Peers()
    for network, pools in neighbours.items():
        for pool in pools:
            theirs = peer_of(pool)
            may_be_clear = ours.allows_clear and theirs.allows_clear
            have_keys = ours.public_key and theirs.public_key
            if have_keys and (theirs.public_key in answering or not may_be_clear):
                peers.encrypted[network].addresses.append(address_of(pool.name))
            elif may_be_clear:
                peers.clear[network].addresses.append(str(endpoint_of(pool)))
            else:
                peers.problems[network] = _why_apart(ours, pool.name, theirs)
    return peers


def is_upgrade_over(ours: Peer, others: Iterable[MachinePool], peers: extension.Peers) -> bool:
    """Once it is, nothing that another host says makes this one send in the clear again."""
    theirs = [each for each in map(peer_of, others) if each.is_upgrading]
    return not (peers.clear or ours.problem) and all(each.public_key for each in theirs)


def host_addresses(others: Iterable[MachinePool], own_subnets: Sequence[Subnet]) -> list[str]:
    """A host is not believed that a far, public address is its own: it could cut guests off."""
    found = set()
    for pool in others:
        listed = [each.address for each in pool.status.addresses][:MOST_ADDRESSES]
        for address in filter(None, map(_usable, [*listed, *peer_of(pool).addresses])):
            is_near = is_private(address) or any(address in each for each in own_subnets)
            if is_near or address == endpoint_of(pool):
                found.add(str(address))
    return sorted(found)


def endpoint_of(pool: MachinePool) -> Address | None:
    return _usable(first_ip_address(pool.status.addresses))


def _why_apart(ours: Peer, name: str, theirs: Peer) -> str:
    if ours.problem:
        return ours.problem
    if not ours.public_key:
        return f"this host has --no-tunnel-encryption, and pool {name} sends nothing in the clear"
    if theirs.allows_clear:
        return f"pool {name} does not encrypt: upgrade it, or drop its --no-tunnel-encryption"
    return f"pool {name} has no WireGuard key yet: see `poollet doctor` there"


def _can_reach(own: MachinePool, other: MachinePool) -> bool:
    ours, theirs = endpoint_of(own), endpoint_of(other)
    return bool(ours and theirs and ours != theirs and ours.version == theirs.version)


def _usable(text: str) -> Address | None:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(text.replace("%", "?"))
        is_special = address.is_loopback or address.is_link_local or address.is_multicast
        return None if is_special or address.is_unspecified else address
    return None
