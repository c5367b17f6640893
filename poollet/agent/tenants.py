"""Tells the runtime which namespaces are tenants', and what each may use."""

import asyncio
import contextlib
from collections.abc import Iterable

from iri.service import RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.runtime_watch import follow_changes
from poollet.api.core import Namespace, ResourceQuota
from poollet.api.quantity import whole
from poollet.api.quotas import STORAGE, USED
from poollet.api.tenants import TENANT, own_subnets, shared_images
from poollet.base.retries import keep_trying
from poollet.base.tasks import forever, together
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.errors import ApiError, Denied
from poollet.kube.informer import Informer, watching
from poollet.kube.kinds import until_readable

_TENANTS = Scope(labels=TENANT)
_NO_LIMIT = -1


class Tenants:
    """Watches them. With IronCore's role it can't, and `poollet doctor` says so."""

    def __init__(self, kube: Kube, runtime: RuntimeService) -> None:
        self._kube = kube
        self._runtime = runtime
        self._queue = WorkQueue[str]("tenants", lambda _: self.tell_runtime())
        self._has_looked = asyncio.Event()
        self._has_any = asyncio.Event()
        self._telling = asyncio.Lock()
        self._is_news = False
        self._namespaces: Informer[Namespace] | None = None
        self._quotas: Informer[ResourceQuota] | None = None

    async def run(self) -> None:
        await together(self._watch(), self._queue.run(), follow_changes(self._runtime, self._hear))

    async def tell_runtime(self) -> None:
        """Once it returns, the runtime knows all that we do."""
        await self._has_looked.wait()
        async with self._telling:
            if not (self._is_news and self._namespaces):
                return
            self._is_news = False
            try:
                with contextlib.suppress(Unsupported):
                    await self._runtime.set_tenants(self._described(self._namespaces))
            except BaseException:
                self._is_news = True
                raise

    async def _watch(self) -> None:
        async def look() -> None:
            try:
                await self._kube.list(Namespace, _TENANTS)
            except Denied:
                self._has_looked.set()
                await until_readable(self._kube, Namespace, _TENANTS)

        await keep_trying(look, ApiError, lambda _: 1)
        async with watching(self._kube, Namespace, self._changed, _TENANTS) as self._namespaces:
            self._wake()
            if not self._namespaces.objects:
                self._has_looked.set()
            await self._has_any.wait()
            async with watching(self._kube, ResourceQuota, self._wake) as self._quotas:
                self._has_looked.set()
                self._wake()
                await forever()

    def _described(self, namespaces: Informer[Namespace]) -> dict[str, extension.Tenant]:
        quotas = self._quotas.objects.values() if self._quotas else ()
        return {
            each.name: extension.Tenant(
                shared_images=shared_images(each),
                subnets=map(str, own_subnets(each)),
                storage_left=_storage_left(q for q in quotas if q.key.namespace == each.name),
            )
            for each in namespaces.objects.values()
        }

    def _changed(self, _: object) -> None:
        self._has_any.set()
        self._wake()

    def _hear(self, change: extension.Change) -> None:
        if not change.WhichOneof("subject"):  # it has started
            self._wake()

    def _wake(self, _: object = None) -> None:
        self._is_news = True
        self._queue.enqueue("all")


def _storage_left(quotas: Iterable[ResourceQuota]) -> int:
    amounts = []
    for quota in quotas:
        entries = quota.metadata.annotations.get(USED, "").split(",")
        used = dict(entry.partition("=")[::2] for entry in entries)
        with contextlib.suppress(KeyError, ValueError):  # it has no such limit, or a boundless one
            amounts.append(max(0, whole(quota.spec.hard[STORAGE]) - whole(used.get(STORAGE, 0))))
    return min(amounts, default=_NO_LIMIT)
