"""A cache of objects that a watch keeps current."""

import asyncio
import contextlib
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from typing import Generic, Literal, NamedTuple, TypeVar

import structlog

from iri.base.controller import Failures, Stale
from iri.base.errors import Lasting, Transient, describe
from iri.base.repeats import Repeats
from iri.base.tasks import cancel
from poollet.api.meta import Key, Object
from poollet.kube.client import Kube, Scope
from poollet.kube.errors import Throttled

T = TypeVar("T", bound=Object)
log = structlog.get_logger()


class Change(NamedTuple, Generic[T]):
    # "deleted" was witnessed, though the object may only have left the scope.
    # "missing" is what a new listing lacks, for whatever reason.
    what: Literal["present", "deleted", "missing"]
    subject: T
    before: T | None


Handler = Callable[[Change[T]], None]


class Informer(Generic[T]):
    def __init__(self, kube: Kube, kind: type[T], scope: Scope) -> None:
        self._kube = kube
        self._kind = kind
        self._scope = scope
        self._version = ""
        self.objects: dict[Key, T] = {}
        self.handlers: list[Handler[T]] = []
        self.synced = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def get(self, key: Key) -> T | None:
        return self.objects.get(key)

    def note_write(self, written: T) -> None:
        """Spares a writer the sight of its own past."""
        cached = self.objects.get(written.key)
        if cached and cached.uid == written.uid and _is_older(cached, written):
            self._put(written)

    def note_creation(self, created: T) -> None:
        """Unless the watch is past it already: it may then be gone again."""
        ahead = self._version and int(self._version) < int(created.metadata.resource_version)
        if ahead and created.key not in self.objects:
            self._put(created)

    async def _run(self) -> None:
        failures, repeats = watch_failures(), Repeats()
        while True:
            try:
                # After any failure, list anew: the API may be back with an older history.
                await self._list()
                while True:
                    await self._watch()
                    failures.forget()
                    repeats.forget()
            except Exception as error:
                report_failed_watch(self._kind, error, repeats)
                await rest_after(error, failures, has_listed=bool(self._version))

    async def _list(self) -> None:
        listed, self._version = await self._kube.list(self._kind, self._scope)
        before, self.objects = self.objects, {each.key: each for each in listed}
        self.synced.set()
        for key, old in before.items():
            if key not in self.objects or self.objects[key].uid != old.uid:
                self._tell(Change("missing", old, old))
        for new in listed:
            self._tell(Change("present", new, before.get(new.key)))

    async def _watch(self) -> None:
        async for event, version, subject in self._kube.watch(
            self._kind, self._scope, self._version
        ):
            self._version = version
            if subject is None:
                continue
            cached = self.objects.get(subject.key)
            if event == "DELETED":
                self.objects.pop(subject.key, None)
                self._tell(Change("deleted", subject, cached))
            elif not cached or _is_older(cached, subject):
                self._put(subject)

    def _put(self, subject: T) -> None:
        before, self.objects[subject.key] = self.objects.get(subject.key), subject
        self._tell(Change("present", subject, before))

    def _tell(self, change: Change[T]) -> None:
        for handler in list(self.handlers):
            handler(change)


def report_failed_watch(kind: type[Object], error: Exception, repeats: Repeats) -> None:
    if not isinstance(error, Stale) and repeats.is_news(error):
        is_bug = not isinstance(error, Transient)
        log.warning(f"can't watch {kind.PLURAL}", cause=describe(error), exc_info=is_bug)


def watch_failures() -> Failures:
    """No edit can wake a watch that rests, so it never rests long."""
    return Failures(0.2, 4, 30)


async def rest_after(error: Exception, failures: Failures, *, has_listed: bool) -> None:
    if isinstance(error, Throttled) and has_listed:
        error = Lasting()  # the cache serves meanwhile
    # Anywhere in the pause, since all hosts lose the API at the same moment.
    await asyncio.sleep(failures.rest_after(error) * random.random())


def _is_older(one: Object, other: Object) -> bool:
    return int(one.metadata.resource_version) < int(other.metadata.resource_version)


def subscribe(kube: Kube, kind: type[T], scope: Scope, handler: Handler[T]) -> Informer[T]:
    """The handler first hears of all that is cached. Subscribers of one scope share a watch."""
    if (kind, scope) not in kube.informers:
        kube.informers[kind, scope] = Informer(kube, kind, scope)
    informer: Informer[T] = kube.informers[kind, scope]
    informer.handlers.append(handler)
    for subject in informer.objects.values():
        handler(Change("present", subject, None))
    return informer


def unsubscribe(kube: Kube, kind: type[T], scope: Scope, handler: Handler[T]) -> None:
    informer = kube.informers[kind, scope]
    informer.handlers.remove(handler)
    if not informer.handlers:
        cancel(kube.informers.pop((kind, scope)).task)


@contextlib.asynccontextmanager
async def watching(
    kube: Kube, kind: type[T], handler: Handler[T], scope: Scope = Scope()
) -> AsyncIterator[Informer[T]]:
    """Enters once the cache is filled."""
    informer = subscribe(kube, kind, scope, handler)
    try:
        await informer.synced.wait()
        yield informer
    finally:
        unsubscribe(kube, kind, scope, handler)


class Index(Generic[T]):
    """Finds objects by something other than their key. Feed it an informer's changes."""

    def __init__(self, terms: Callable[[T], Iterable[Hashable]]) -> None:
        self._terms = terms
        self._found: defaultdict[Hashable, dict[Key, T]] = defaultdict(dict)

    def __getitem__(self, term: Hashable) -> list[T]:
        return list(self._found.get(term, {}).values())

    def update(self, change: Change[T]) -> None:
        for term in self._terms(change.before) if change.before else ():
            self._found[term].pop(change.subject.key, None)
            if not self._found[term]:
                del self._found[term]
        for term in self._terms(change.subject) if change.what == "present" else ():
            self._found[term][change.subject.key] = change.subject
