"""One cache of the cluster, and the controllers that work on it."""

import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, TypeVar

import structlog
from msgspec.structs import replace

from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.conditions import Condition
from poollet.api.meta import Key, Object, timestamp
from poollet.base.tasks import cancel, together
from poollet.base.work_queue import WorkQueue
from poollet.controller.framework.builder import Controller, Predicate, always
from poollet.kube.client import Kube, Scope
from poollet.kube.events import Recorder
from poollet.kube.informer import Handler, Index, Informer, subscribe
from poollet.kube.writes import write_status

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)
S = TypeVar("S")
log = structlog.get_logger()


class Cluster:
    """Caches and indexes must be asked for before `run`, which waits until they are filled."""

    def __init__(self, kube: Kube, *, is_ironcore: bool = False) -> None:
        self.kube = kube
        self.is_ironcore = is_ironcore
        self.events = Recorder(kube)
        self.queues: list[WorkQueue[Any]] = []
        self.synced = False
        self.resources = contextlib.AsyncExitStack()  # such as servers; they end with `run`
        self._shared: dict[object, Any] = {}

    def for_kind(
        self,
        kind: type[T],
        name: str,
        reconcile: Callable[[T], Awaitable[float | None]],
        when: Predicate = always,
        workers: int = 8,
    ) -> Controller[Key]:
        """A controller that is given each object of that kind when it changes."""
        cache = self.watch(kind)

        async def if_present(key: Key) -> float | None:
            subject = cache.get(key)
            return await reconcile(subject) if subject else None

        by_tenant = (lambda key: key.namespace) if workers > 1 else None
        controller = self.for_keys(name, if_present, workers, by_tenant)
        return controller.watches(kind, lambda subject: [subject.key], when)

    def for_keys(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        workers: int = 8,
        group_of: Callable[[K], Hashable] | None = None,
    ) -> Controller[K]:
        """A controller with keys of its own, such as namespaces, or those of deleted objects."""
        queue = WorkQueue(name, reconcile, workers, group_of)
        self.queues.append(queue)
        return Controller(self.kube, queue)

    def watch(
        self, kind: type[T], handler: Handler[T] = lambda _: None, scope: Scope = Scope()
    ) -> Informer[T]:
        """The cache of that kind. A handler is for whoever keeps state of its own."""
        return subscribe(self.kube, kind, scope, handler)

    def index(
        self, kind: type[T], terms: Callable[[T], Iterable[Hashable]], scope: Scope = Scope()
    ) -> Index[T]:
        """All who ask for the same share one. It is current before any handler runs."""
        return self.watch(kind, scope=scope).index(terms)

    def shared(self, part: Callable[["Cluster"], S]) -> S:
        """The one instance of that class."""
        if part not in self._shared:
            self._shared[part] = part(self)
        instance: S = self._shared[part]
        return instance

    async def set_ready(self, machine: Machine, state: str, ready: Condition) -> None:
        """For a Machine that no agent speaks for. A change is also a warning event."""
        merged = conditions.merged(machine.status.conditions, [ready], timestamp())
        status = replace(machine.status, state=state, conditions=merged)
        if await write_status(self.kube, machine, status) is not machine:
            self.events.record(machine, ready.reason, ready.message, warning=True)

    async def run(self) -> None:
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
