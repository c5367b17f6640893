"""Wakes whoever waits for an object, with a bounded number of watches.

The first few objects get a watch each, so that load follows only what is waited for. Beyond
those, one watch on the metadata of a whole kind serves all waiters.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from poollet.api.meta import Key, Need, Object, metadata_of
from poollet.base.retries import keep_trying
from poollet.base.tasks import cancel
from poollet.kube.client import Kube, Scope
from poollet.kube.errors import Denied
from poollet.kube.informer import Change, subscribe, unsubscribe
from poollet.kube.retries import WatchFailures

K = TypeVar("K", bound=Hashable)
MOST_SINGLE_WATCHES = 16


class Waits(Generic[K]):
    """Who waits for which objects."""

    def __init__(self, kube: Kube, wake: Callable[[K], None]) -> None:
        self._kube = kube
        self._wake = wake
        self._needs: dict[K, tuple[Need, ...]] = {}
        self._waiters: defaultdict[Need, list[K]] = defaultdict(list)
        self._single: set[Need] = set()
        self._whole_kinds: dict[type[Object], _KindWatch] = {}
        self._users_of_kind: Counter[type[Object]] = Counter()

    async def get(self, need: Need) -> Object | None:
        """Asks the API, unless a watch confirms that the object is still missing."""
        watch = self._whole_kinds.get(need.kind)
        return await (watch.get(need.key) if watch else self._kube.get(need.kind, need.key))

    def set(self, waiter: K, needs: Iterable[Need]) -> None:
        before = self._needs.pop(waiter, ())
        after = tuple(dict.fromkeys(needs))
        for need in after:
            if need not in before:
                self._add(waiter, need)
        for need in before:
            if need not in after:
                self._remove(waiter, need)
        if after:
            self._needs[waiter] = after

    def close(self) -> None:
        for waiter in list(self._needs):
            self.set(waiter, ())

    def _add(self, waiter: K, need: Need) -> None:
        is_new = need not in self._waiters
        self._waiters[need].append(waiter)
        if is_new and len(self._single) < MOST_SINGLE_WATCHES:
            self._single.add(need)
            subscribe(self._kube, need.kind, Scope.only(need.key), self._single_changed)
            return
        if is_new:
            if need.kind not in self._whole_kinds:
                self._whole_kinds[need.kind] = _KindWatch(self._kube, need.kind, self._kind_changed)
            self._users_of_kind[need.kind] += 1
        if need in self._single or need.key not in self._whole_kinds[need.kind].missing:
            self._wake(waiter)  # the watch may have told of a change since the waiter looked

    def _remove(self, waiter: K, need: Need) -> None:
        self._waiters[need].remove(waiter)
        if self._waiters[need]:
            return
        del self._waiters[need]
        if need in self._single:
            self._single.remove(need)
            unsubscribe(self._kube, need.kind, Scope.only(need.key), self._single_changed)
            return
        self._whole_kinds[need.kind].missing.discard(need.key)
        self._users_of_kind[need.kind] -= 1
        if not self._users_of_kind[need.kind]:
            cancel(self._whole_kinds.pop(need.kind).task)

    def _single_changed(self, change: Change[Any]) -> None:
        kind = type(change.subject)
        key = change.subject.key
        if kind in self._whole_kinds:  # whose watch may be behind this one
            self._whole_kinds[kind].forget(key)
        self._kind_changed(kind, key)

    def _kind_changed(self, kind: type[Object], key: Key | None) -> None:
        """Without a key, any object of the kind may have changed."""
        needs = [Need(kind, key)] if key else [each for each in self._waiters if each.kind is kind]
        for need in needs:
            for waiter in self._waiters.get(need, ()):
                self._wake(waiter)


class _KindWatch:
    """Tells of each change to a kind. It keeps no objects, only which ones were found missing."""

    def __init__(
        self, kube: Kube, kind: type[Object], changed: Callable[[type[Object], Key | None], None]
    ) -> None:
        self._kube = kube
        self._kind = kind
        self._changed = changed
        self._asked_now: dict[Key, bool] = {}  # and whether it is unchanged since
        self._is_watching = False
        self.missing: set[Key] = set()
        self.task = asyncio.create_task(self._run())

    async def get(self, key: Key) -> Object | None:
        if key in self.missing:
            return None
        is_first_to_ask = key not in self._asked_now
        if is_first_to_ask:
            self._asked_now[key] = True
        try:
            found = await self._kube.get(self._kind, key)
        finally:
            is_unchanged = is_first_to_ask and self._asked_now.pop(key)
        if is_unchanged and not found and self._is_watching:
            self.missing.add(key)
        return found

    def forget(self, key: Key) -> None:
        self.missing.discard(key)
        if key in self._asked_now:
            self._asked_now[key] = False

    async def _run(self) -> None:
        kind = metadata_of(self._kind)
        failures = WatchFailures(kind)

        async def watch_from_now() -> None:
            version = await self._kube.version_of(kind)
            for key in self._asked_now:
                self.forget(key)
            self._is_watching = True
            self._changed(self._kind, None)
            while True:
                version = await self._watch(kind, version)
                failures.reset()

        def backoff_after(error: Exception) -> float:
            self._is_watching = False
            self.missing.clear()
            if isinstance(error, Denied):  # a host may read only some Secrets, so it asks again
                self._changed(self._kind, None)
            return failures.backoff_after(error, can_wait=True)

        await keep_trying(watch_from_now, Exception, backoff_after)

    async def _watch(self, kind: type[Object], version: str) -> str:
        """Gives the version that it has reached."""
        async for _, reached, subject in self._kube.watch(kind, Scope(), version):
            version = reached
            if subject:
                self.forget(subject.key)
                self._changed(self._kind, subject.key)
        return version
