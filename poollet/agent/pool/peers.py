"""Tells a runtime that joins bridges across hosts where the other hosts are."""

from iri.service import RuntimeService, Unsupported
from poollet.agent.pool.addresses import first_ip_address
from poollet.api.compute import MachinePool
from poollet.api.meta import Key
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, subscribe, unsubscribe, watching

# A label of the pools that take part. Only they watch each other.
TUNNEL_PORT = "poollet.dev/tunnel-port"
_ASK_AGAIN = 10  # the host may get its first bridge, or the runtime other options


class Peers:
    def __init__(self, kube: Kube, runtime: RuntimeService, pool_name: str) -> None:
        self._kube = kube
        self._runtime = runtime
        self._key = Key("", pool_name)
        self._queue = WorkQueue("peers", self._reconcile)
        self._scope: Scope | None = None

    async def run(self) -> None:
        only = Scope.only(self._key)
        async with watching(self._kube, MachinePool, self._changed, only) as self._own:
            try:
                await self._queue.run()
            finally:
                self._watch(None)

    def wake(self) -> None:
        self._queue.enqueue(self._key)

    async def _reconcile(self, key: Key) -> float:
        try:
            port = str(await self._runtime.tunnel_port())
        except Unsupported:
            port = None
        pool = self._own.get(key)
        if pool and pool.metadata.labels.get(TUNNEL_PORT) != port:
            await self._kube.patch(pool, {"metadata": {"labels": {TUNNEL_PORT: port}}})
        self._watch(Scope(labels=f"{TUNNEL_PORT}={port}") if port else None)
        if self._scope and pool and (own := _address_of(pool)):
            await self._peers.synced.wait()
            others = filter(None, map(_address_of, self._peers.objects.values()))
            await self._runtime.set_peers(own, list(others))
        return _ASK_AGAIN

    def _watch(self, scope: Scope | None) -> None:
        if scope != self._scope:
            if self._scope:
                unsubscribe(self._kube, MachinePool, self._scope, self._changed)
            if scope:
                self._peers = subscribe(self._kube, MachinePool, scope, self._changed)
            self._scope = scope

    def _changed(self, change: Change[MachinePool]) -> None:
        before = change.before
        pool = change.subject
        if change.what != "present" or not before or _address_of(before) != _address_of(pool):
            self._queue.enqueue(self._key)


def _address_of(pool: MachinePool) -> str:
    return first_ip_address(pool.status.addresses)
