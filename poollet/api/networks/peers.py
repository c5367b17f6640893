"""What hosts tell each other on their pools, to join their guests' Networks."""

import contextlib
from typing import Annotated

import msgspec

from poollet.api.compute import MachinePool
from poollet.api.meta import Part

PEER = "poollet.dev/peer"  # an annotation, as JSON
# Labels of a pool that has bridges.
TUNNEL_PORT = "poollet.dev/tunnel-port"
NETWORK_PREFIX = "network.poollet.dev/"  # and then the bridge's name
# The controller's annotation: the bridges that the pool's Machines need. No host can write it.
GRANTED_NETWORKS = "poollet.dev/granted-networks"
WIREGUARD_PORT = 20254
MOST_ADDRESSES = 32

# Exactly 32 bytes, or `wg` would refuse all other hosts' keys with it.
PublicKey = Annotated[str, msgspec.Meta(pattern=r"\A([A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=)?\Z")]


class Peer(Part):
    """A host writes it, so each field is checked before it goes anywhere."""

    public_key: PublicKey = ""  # once its WireGuard is up
    addresses: Annotated[list[str], msgspec.Meta(max_length=MOST_ADDRESSES)] = []
    allows_clear: bool = False  # by its operator's choice, or while it is upgrading
    is_upgrading: bool = False
    problem: str = ""  # why its guests' traffic is cut off or in the clear

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def peer_of(pool: MachinePool) -> Peer:
    """A pool that says nothing is of a release without encryption."""
    if PEER not in pool.metadata.annotations:
        return Peer(allows_clear=True, is_upgrading=pool.has_our_runtime)
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(pool.metadata.annotations[PEER], type=Peer)
    return Peer()


def claimed_networks(pool: MachinePool) -> set[str]:
    labels = pool.metadata.labels
    return {key.removeprefix(NETWORK_PREFIX) for key in labels if key.startswith(NETWORK_PREFIX)}


def granted_networks(pool: MachinePool) -> set[str]:
    """Without our controller, a pool is taken at its word."""
    granted = pool.metadata.annotations.get(GRANTED_NETWORKS)
    return claimed_networks(pool) if granted is None else set(granted.split(",")) - {""}
