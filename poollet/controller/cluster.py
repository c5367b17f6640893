"""What all controllers share: one cache of the cluster, and one way to tell users of trouble."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, TypeVar

import structlog

from iri.base.controller import Controller
from iri.base.tasks import cancel, together
from poollet.api.meta import Key, Object
from poollet.kube.client import Kube, Scope
from poollet.kube.events import Recorder
from poollet.kube.informer import Handler, Informer, subscribe

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)
log = structlog.get_logger()


def by_namespace(key: Key) -> str:
    return key.namespace


class Cluster:
    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.events = Recorder(kube)
        self.controllers: list[Controller[Any]] = []
        self.synced = False

    def watch(
        self, kind: type[T], handler: Handler[T] = lambda _: None, scope: Scope = Scope()
    ) -> Informer[T]:
        return subscribe(self.kube, kind, scope, handler)

    def controller(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        workers: int = 8,
        group_of: Callable[[K], Hashable] | None = None,
    ) -> Controller[K]:
        self.controllers.append(controller := Controller(name, reconcile, workers, group_of))
        return controller

    async def run(self) -> None:
        """No controller starts before all caches are filled."""
        informers: Iterable[Informer[Any]] = self.kube.informers.values()
        try:
            for informer in informers:
                await informer.synced.wait()
            self.synced = True
            log.info("the controllers run")
            await together(self.events.run(), *(each.run() for each in self.controllers))
        finally:
            for informer in informers:
                cancel(informer.task)
