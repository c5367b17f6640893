"""Watches single objects, each only while someone waits for it."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from poollet.api.meta import Need
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Handler, subscribe, unsubscribe

K = TypeVar("K", bound=Hashable)


class Waits(Generic[K]):
    def __init__(self, kube: Kube, wake: Callable[[K], None]) -> None:
        self._kube = kube
        self._wake = wake
        self._watches: dict[K, dict[Need, Handler[Any]]] = {}

    def set(self, waiter: K, needs: Iterable[Need]) -> None:
        before, after = self._watches.pop(waiter, {}), {}
        for need in dict.fromkeys(needs):
            if need in before:
                after[need] = before.pop(need)
            else:
                after[need] = functools.partial(self._changed, waiter)
                subscribe(self._kube, need.kind, Scope.only(need.key), after[need])
        for need, handler in before.items():
            unsubscribe(self._kube, need.kind, Scope.only(need.key), handler)
        if after:
            self._watches[waiter] = after

    def close(self) -> None:
        for waiter in list(self._watches):
            self.set(waiter, ())

    def _changed(self, waiter: K, _: object) -> None:
        self._wake(waiter)
