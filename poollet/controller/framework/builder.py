"""Declares when a controller runs: for this kind, which owns those, and watches these."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, Self, TypeVar

from poollet.api.meta import Key, Object
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, subscribe

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)
Predicate = Callable[[Change[Any]], object]


def always(_: object) -> bool:
    return True


def is_gone(change: Change[Any]) -> bool:
    return change.what != "present"


def is_no_status_write(change: Change[Any]) -> bool:
    """For a controller whose report of a failure must not wake it again."""
    return not change.before or change.before.status == change.subject.status


def has_annotation(key: str) -> Predicate:
    return lambda change: key in change.subject.metadata.annotations


def changes(aspect: Callable[[Any], object]) -> Predicate:
    """The object has come or gone, or that aspect of it differs."""
    return lambda change: (
        is_gone(change) or not change.before or aspect(change.before) != aspect(change.subject)
    )


class Controller(Generic[K]):
    """A work queue, and the changes that put keys in it."""

    def __init__(self, kube: Kube, queue: WorkQueue[K]) -> None:
        self._kube = kube
        self.wake = queue.enqueue

    def watches(
        self,
        kind: type[T],
        keys: Callable[[T], Iterable[K]],
        when: Predicate = always,
        scope: Scope = Scope(),
    ) -> Self:
        """`keys` gives what an object of that kind concerns. It is asked before and after."""

        def changed(change: Change[T]) -> None:
            if when(change):
                for subject in filter(None, (change.before, change.subject)):
                    for key in keys(subject):
                        self.wake(key)

        subscribe(self._kube, kind, scope, changed)
        return self

    def owns(self: "Controller[Key]", kind: type[Object]) -> "Controller[Key]":
        """A change to an object of that kind wakes its owners."""

        def owners(child: Object) -> Iterable[Key]:
            for owner in child.metadata.owner_references:  # it may be one of the whole cluster
                yield from (child.neighbour(owner.name), Key("", owner.name))

        return self.watches(kind, owners)
