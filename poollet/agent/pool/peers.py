"""Tells a runtime that joins bridges across hosts which other hosts have each of them."""

import contextlib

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
NAMES_ITS_NETWORKS = "poollet.dev/names-networks"  # an older poollet may be on any
NETWORK_PREFIX = "network.poollet.dev/"  # and then the bridge's name
_MOST_WATCHES = 32  # each takes a connection
_ASK_AGAIN = 10  # the runtime may get other options


class Peers:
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
        port = ""
        networks = None  # for a runtime that does not tell them
        with contextlib.suppress(Unsupported):
            port = str(await self._runtime.tunnel_port())
            networks = await self._runtime.list_tunnels()
        if pool := self._own.get(key):
            await self._label(pool, port, networks)
            self._watch(_scopes_for(port, networks))
            if port and (own := _address_of(pool)):
                await self._tell(own, networks)
        return _ASK_AGAIN

    async def _label(self, pool: MachinePool, port: str, networks: list[str] | None) -> None:
        wanted = {NETWORK_PREFIX + name: "true" for name in networks or ()}
        if port:
            wanted[TUNNEL_PORT] = port
        if networks is not None:
            wanted[NAMES_ITS_NETWORKS] = "true"
        present = _own_labels(pool)
        if present != wanted:
            await self._kube.patch(pool, {"metadata": {"labels": dict.fromkeys(present) | wanted}})

    async def _tell(self, own: str, networks: list[str] | None) -> None:
        for watch in self._watches.values():
            await watch.synced.wait()
        pools = [pool for watch in self._watches.values() for pool in watch.objects.values()]
        if networks is None:
            await self._runtime.set_peers(own, _addresses_of(pools))
            return
        older = [pool for pool in pools if NAMES_ITS_NETWORKS not in pool.metadata.labels]
        by_network = {
            name: _addresses_of([p for p in pools if NETWORK_PREFIX + name in p.metadata.labels])
            for name in networks
        }
        await self._runtime.set_network_peers(own, _addresses_of(older), by_network)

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


def _scopes_for(port: str, networks: list[str] | None) -> set[Scope]:
    """A selector can't ask for one of several labels, so each Network takes a watch."""
    if not port or networks == []:
        return set()
    all_peers = f"{TUNNEL_PORT}={port}"
    if networks is None or len(networks) > _MOST_WATCHES:
        return {Scope(labels=all_peers)}
    terms = [f"!{NAMES_ITS_NETWORKS}", *(NETWORK_PREFIX + name for name in networks)]
    return {Scope(labels=f"{all_peers},{term}") for term in terms}


def _own_labels(pool: MachinePool) -> dict[str, str]:
    return {
        key: value
        for key, value in pool.metadata.labels.items()
        if key in (TUNNEL_PORT, NAMES_ITS_NETWORKS) or key.startswith(NETWORK_PREFIX)
    }


def _concern(pool: MachinePool) -> object:
    return _address_of(pool), _own_labels(pool)


def _addresses_of(pools: list[MachinePool]) -> list[str]:
    return sorted(set(filter(None, map(_address_of, pools))))


def _address_of(pool: MachinePool) -> str:
    return first_ip_address(pool.status.addresses)
