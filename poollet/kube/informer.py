"""A cache of objects that a watch keeps current."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

from poollet.api.meta import Key, Object
from poollet.base.errors import describe
from poollet.base.retries import keep_trying
from poollet.base.tasks import cancel
from poollet.kube.client import Kube, Scope
from poollet.kube.retries import WatchFailures

T = TypeVar("T", bound=Object)


class Change(NamedTuple, Generic[T]):
    """An object that was added, changed or deleted, with its state before."""

    # "deleted" was witnessed, though the object may only have left the scope.
    # "missing" is what a new listing lacks, for whatever reason.
    what: Literal["present", "deleted", "missing"]
    subject: T
    before: T | None


Handler = Callable[[Change[T]], None]


class Informer(Generic[T]):
    """The cache of one kind, with its indexes."""

    def __init__(self, kube: Kube, kind: type[T], scope: Scope) -> None:
        self._kube = kube
        self._kind = kind
        self._scope = scope
        self._version = ""
        self.objects: dict[Key, T] = {}
        self.handlers: list[Handler[T]] = []
        self._indexes: dict[object, Index[T]] = {}
        self.synced = asyncio.Event()
        self.failure = ""  # why the cache is not being kept current
        self.task = asyncio.create_task(self._run())

    def get(self, key: Key) -> T | None:
        return self.objects.get(key)

    def index(self, terms: Callable[[T], Iterable[Hashable]]) -> "Index[T]":
        """All who ask with the same function share one. It is current before any handler runs."""
        if terms not in self._indexes:
            self._indexes[terms] = Index(terms)
            for subject in self.objects.values():
                self._indexes[terms].update(Change("present", subject, None))
        return self._indexes[terms]

    def note_write(self, written: T) -> None:
        """Caches what we have just written, so that the writer never reads an older version."""
        cached = self.objects.get(written.key)
        if cached and cached.uid == written.uid and _is_older(cached, written):
            self._put(written)

    def note_creation(self, created: T) -> None:
        """Caches what we have created, unless the watch is past it: it may be gone again."""
        ahead = self._version and int(self._version) < int(created.metadata.resource_version)
        if ahead and created.key not in self.objects:
            self._put(created)

    async def _run(self) -> None:
        failures = WatchFailures(self._kind)

        async def list_and_watch() -> None:
            # After any failure, list anew: the API may be back with an older history.
            await self._list()
            self.failure = ""
            while True:
                await self._watch()
                failures.reset()

        def backoff_after(error: Exception) -> float:
            self.failure = describe(error)
            return failures.backoff_after(error, can_wait=self.synced.is_set())

        await keep_trying(list_and_watch, Exception, backoff_after)

    async def _list(self) -> None:
        listed, self._version = await self._fetch()
        before = self.objects
        self.objects = {each.key: each for each in listed}
        self.synced.set()
        for key, old in before.items():
            if key not in self.objects or self.objects[key].uid != old.uid:
                self._notify(Change("missing", old, old))
        for new in listed:
            self._notify(Change("present", new, before.get(new.key)))

    async def _fetch(self) -> tuple[Sequence[T], str]:
        # All hosts list at once when the API comes back. With an old etcd, each list that must
        # be current reads the objects of every host, and together they overload it.
        if self.synced.is_set() and self._scope.has_selector:
            listed, version = await self._kube.list_cached(self._kind, self._scope)
            if self._is_no_step_back(listed, version):  # then it is as good as the watch
                return listed, version
        return await self._kube.list(self._kind, self._scope)

    def _is_no_step_back(self, listed: Sequence[T], version: str) -> bool:
        held = _versions_of(self.objects.values())  # our own writes may be ahead of the watch
        if int(version) >= max([int(self._version), *held.values()]):
            return True
        # A cache's version stays at the last change of its kind, while ours may be etcd's.
        # If it does lag, the watch repeats some of the past, and ends at the truth.
        return _versions_of(listed) == held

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
                self._notify(Change("deleted", subject, cached))
            elif not cached or _is_older(cached, subject):
                self._put(subject)

    def _put(self, subject: T) -> None:
        before = self.objects.get(subject.key)
        self.objects[subject.key] = subject
        self._notify(Change("present", subject, before))

    def _notify(self, change: Change[T]) -> None:
        for index in self._indexes.values():
            index.update(change)
        for handler in list(self.handlers):
            handler(change)


def _versions_of(objects: Iterable[Object]) -> dict[str, int]:
    return {each.uid: int(each.metadata.resource_version) for each in objects}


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

    def keys(self, term: Hashable) -> list[Key]:
        return list(self._found.get(term, ()))

    def update(self, change: Change[T]) -> None:
        key = change.subject.key
        if change.before:
            for term in self._terms(change.before):
                self._found[term].pop(key, None)
                if not self._found[term]:
                    del self._found[term]
        if change.what == "present":
            for term in self._terms(change.subject):
                self._found[term][key] = change.subject
