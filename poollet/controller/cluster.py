"""What all controllers share: one cache of the cluster, and one way to tell users of trouble."""

import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, TypeVar

import structlog

from poollet.api.meta import Key, Object
from poollet.base.tasks import cancel, together
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.events import Recorder
from poollet.kube.informer import Handler, Index, Informer, subscribe

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)
log = structlog.get_logger()


def by_namespace(key: Key) -> str:
    return key.namespace


class Cluster:
    def __init__(self, kube: Kube, *, is_ironcore: bool = False) -> None:
        self.kube = kube
        self.is_ironcore = is_ironcore
        self.events = Recorder(kube)
        self.queues: list[WorkQueue[Any]] = []
        self.synced = False
        self.resources = contextlib.AsyncExitStack()  # such as servers; they end with `run`
        self._indexes: dict[Hashable, Index[Any]] = {}

    def watch(
        self, kind: type[T], handler: Handler[T] = lambda _: None, scope: Scope = Scope()
    ) -> Informer[T]:
        return subscribe(self.kube, kind, scope, handler)

    def index(self, kind: type[T], terms: Callable[[T], Iterable[Hashable]]) -> Index[T]:
        """All who ask for the same share one."""
        if (kind, terms) not in self._indexes:
            index = self._indexes[kind, terms] = Index(terms)
            self.watch(kind, index.update)
        return self._indexes[kind, terms]

    def queue(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        workers: int = 8,
        group_of: Callable[[K], Hashable] | None = None,
    ) -> WorkQueue[K]:
        queue = WorkQueue(name, reconcile, workers, group_of)
        self.queues.append(queue)
        return queue

    async def run(self) -> None:
        """No controller starts before all caches are filled."""
        informers: Iterable[Informer[Any]] = self.kube.informers.values()
        try:
            for informer in informers:
                await informer.synced.wait()
            self.synced = True
            log.info("the controllers run")
            await together(self.events.run(), *(each.run() for each in self.queues))
        finally:
            for informer in informers:
                cancel(informer.task)
            await self.resources.aclose()
