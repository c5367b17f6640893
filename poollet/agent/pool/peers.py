"""Tells a runtime that joins bridges across hosts which other hosts have each of them."""

import contextlib
from collections.abc import Sequence

from iri.service import RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.pool.addresses import first_ip_address
from poollet.agent.runtime_watch import follow_changes
from poollet.api.compute import MachinePool
from poollet.api.meta import Key
from poollet.base.tasks import together
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, Informer, subscribe, unsubscribe, watching

# Labels of the pools that take part.
TUNNEL_PORT = "poollet.dev/tunnel-port"
NETWORK_PREFIX = "network.poollet.dev/"  # and then the bridge's name
_MOST_WATCHES = 32  # each takes a connection
_ASK_AGAIN = 10  # the runtime may get other options


class Peers:
    """Watches the other pools, and gives the runtime its tunnels' far ends."""

    def __init__(self, kube: Kube, runtime: RuntimeService, pool_name: str) -> None:
        self._kube = kube
        self._runtime = runtime
        self._key = Key("", pool_name)
        self._queue = WorkQueue("peers", self._reconcile)
        self._watches: dict[Scope, Informer[MachinePool]] = {}

    async def run(self) -> None:
        only = Scope.only(self._key)
        async with watching(self._kube, MachinePool, self._changed, only) as self._own:
            try:
                await together(self._queue.run(), follow_changes(self._runtime, self._hear))
            finally:
                self._watch(set())

    def _wake(self) -> None:
        self._queue.enqueue(self._key)

    async def _reconcile(self, key: Key) -> float:
        tunnels = extension.Tunnels()
        with contextlib.suppress(Unsupported):
            tunnels = await self._runtime.describe_tunnels()
        if pool := self._own.get(key):
            await self._label(pool, tunnels)
            self._watch(_scopes_for(tunnels))
            if tunnels.port and (own := _address_of(pool)):
                await self._send_peers(own, tunnels.networks)
        return _ASK_AGAIN

    async def _label(self, pool: MachinePool, tunnels: extension.Tunnels) -> None:
        wanted = {NETWORK_PREFIX + name: "true" for name in tunnels.networks}
        wanted = wanted | {TUNNEL_PORT: str(tunnels.port)} if tunnels.port else {}
        present = _own_labels(pool)
        if present != wanted:
            await self._kube.patch(pool, {"metadata": {"labels": dict.fromkeys(present) | wanted}})

    async def _send_peers(self, own: str, networks: Sequence[str]) -> None:
        for watch in self._watches.values():
            await watch.synced.wait()
        pools = [pool for watch in self._watches.values() for pool in watch.objects.values()]
        by_network = {name: _addresses_on(name, pools) for name in networks}
        await self._runtime.set_tunnel_peers(own, by_network)

    def _watch(self, scopes: set[Scope]) -> None:
        for scope in self._watches.keys() - scopes:
            del self._watches[scope]
            unsubscribe(self._kube, MachinePool, scope, self._changed)
        for scope in scopes - self._watches.keys():
            self._watches[scope] = subscribe(self._kube, MachinePool, scope, self._changed)

    def _hear(self, change: extension.Change) -> None:
        if change.WhichOneof("subject") in (None, "tunnels"):
            self._wake()

    def _changed(self, change: Change[MachinePool]) -> None:
        before = change.before
        if change.what != "present" or not before or _concern(before) != _concern(change.subject):
            self._wake()


def _scopes_for(tunnels: extension.Tunnels) -> set[Scope]:
    """A selector can't ask for one of several labels, so each Network takes a watch."""
    if not tunnels.port:
        return set()
    all_peers = f"{TUNNEL_PORT}={tunnels.port}"
    if len(tunnels.networks) > _MOST_WATCHES:
        return {Scope(labels=all_peers)}
    return {Scope(labels=f"{all_peers},{NETWORK_PREFIX}{name}") for name in tunnels.networks}


def _own_labels(pool: MachinePool) -> dict[str, str]:
    return {
        key: value
        for key, value in pool.metadata.labels.items()
        if key == TUNNEL_PORT or key.startswith(NETWORK_PREFIX)
    }


def _concern(pool: MachinePool) -> object:
    return _address_of(pool), _own_labels(pool)


def _addresses_on(network: str, pools: list[MachinePool]) -> extension.Addresses:
    members = (pool for pool in pools if NETWORK_PREFIX + network in pool.metadata.labels)
    return extension.Addresses(addresses=sorted(set(filter(None, map(_address_of, members)))))


def _address_of(pool: MachinePool) -> str:
    return first_ip_address(pool.status.addresses)
