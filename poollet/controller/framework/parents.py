"""A handler says which children an object should have, and its status. This makes it so."""

import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from poollet.api.meta import Key, LabelSelector, Need, Object, ObjectMeta, Part, TemplateMeta
from poollet.base.errors import Lasting
from poollet.base.tasks import AnyCoroutine, several_at_once
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_owner
from poollet.kube.client import Scope
from poollet.kube.errors import Conflict, Denied, Rejected
from poollet.kube.waits import Waits
from poollet.kube.writes import merge_patch, write_status

P = TypeVar("P", bound=Object)
MANAGED_BY = "poollet.dev/managed-by"


@dataclass
class Outcome:
    """The children and the status that an object should have."""

    # One without a UID is created, and one that differs is patched. Any other is deleted.
    children: Sequence[Object] = ()
    status: Part | None = None
    problems: Sequence[str] = ()
    again_in: float | None = None
    needs: Sequence[Need] = ()  # objects outside the cache, whose change is waited for


def from_template(name: str, template: TemplateMeta) -> ObjectMeta:
    return ObjectMeta(name=name, labels=template.labels, annotations=template.annotations)


class Parents(Generic[P]):
    """Children are those that the parent controls, and that carry `mark` as an annotation.

    With a `selector`, children may have random names. Each change to them is then decided anew
    on a fresh listing, so that a cache that is behind never makes too many.

    An unwanted child gets the annotations `on_deletion` before it is deleted.
    """

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        kind: type[P],
        child_kinds: Mapping[Any, Scope],
        handler: Callable[[P, list[Any]], Awaitable[Outcome]],
        *,
        mark: tuple[str, str] | None = None,
        selector: Callable[[P], LabelSelector] | None = None,
        on_deletion: Mapping[str, str] = {},
    ) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._kind = kind
        self._child_kinds = child_kinds
        self._handler = handler
        self._selector = selector
        self._on_deletion = dict(on_deletion)
        self._mark = mark or (MANAGED_BY, name)
        self._reported: dict[Key, set[str]] = {}
        self.refusals: dict[Key, str] = {}  # what the API said to a parent's last changes
        self.parents = cluster.watch(kind)
        self._owned = [cluster.index(each, by_owner, scope) for each, scope in child_kinds.items()]
        self.controller = cluster.for_keys(name, self._reconcile, group_of=self._group_of)
        self.wake = self.controller.wake
        self._waits = Waits(self._kube, self.wake)
        self.controller.watches(kind, lambda parent: [parent.key])
        for child_kind, scope in child_kinds.items():
            self.controller.watches(child_kind, self._parent_of, scope=scope)

    def _group_of(self, key: Key) -> tuple[str, str]:
        """Each fleet gets its turn, and so does the rest of each namespace."""
        parent = self.parents.get(key)
        return key.namespace, parent.controller.uid if parent and parent.controller else ""

    def _children_of(self, parent: P) -> list[Any]:
        return [
            each for index in self._owned for each in index[parent.uid] if self._parent_of(each)
        ]

    async def _reconcile(self, key: Key) -> float | None:
        parent = self.parents.get(key)
        if not parent or parent.deleting:  # the garbage collector removes its children
            self._reported.pop(key, None)
            self.refusals.pop(key, None)
            self._waits.set(key, ())
            return None
        children = await self._selected(parent, self._children_of(parent))
        outcome = await self._handler(parent, children)
        if self._selector and any(self._changes(parent, children, outcome, [])):
            children = await self._listed(parent)
            outcome = await self._handler(parent, children)
        if _unwanted(children, outcome) or (self._selector and list(outcome.children) != children):
            await self._kube.require_latest(parent)
        self._waits.set(key, outcome.needs)

        refusals: list[str] = []
        await several_at_once(job() for job in self._changes(parent, children, outcome, refusals))
        if outcome.status:
            await write_status(self._kube, parent, outcome.status)
        self._report(parent, {*outcome.problems, *refusals[:1]})
        if refusals:
            self.refusals[key] = min(refusals)
            raise Lasting(refusals[0])
        if self.refusals.pop(key, None):
            self.wake(key)
        return outcome.again_in

    def _changes(
        self, parent: P, children: list[Object], outcome: Outcome, refusals: list[str]
    ) -> Iterator[Callable[[], AnyCoroutine]]:
        before = {child.uid: child for child in children}
        for child in outcome.children:
            if not child.uid:
                yield functools.partial(self._create, parent, child, refusals)
            elif child != before[child.uid]:
                yield functools.partial(self._patch, before[child.uid], child, refusals)
        for child in _unwanted(children, outcome):
            yield functools.partial(self._delete, child)

    async def _delete(self, child: Object) -> None:
        if self._on_deletion:
            child = await self._kube.patch(child, {"metadata": {"annotations": self._on_deletion}})
        await self._kube.delete(child, unchanged=not self._selector)

    async def _create(self, parent: P, child: Object, refusals: list[str]) -> None:
        if refusals:  # thousands more would likely fare no better
            return
        metadata = replace(
            child.metadata,
            namespace=parent.metadata.namespace,
            annotations=child.metadata.annotations | dict([self._mark]),
            owner_references=[parent.as_controller()],
        )
        child = replace(child, metadata=metadata)
        try:
            await self._kube.create(child)
        except Conflict:
            other = await self._kube.get(type(child), child.key)
            if not other:
                raise
            if not other.is_controlled_by(parent):
                why = f"it does not belong to {parent}"
                refusals.append(f"{child} exists, and is not taken over: {why}")
        except (Denied, Rejected) as error:
            why = str(error).replace(child.name, "*")
            refusals.append(f"a {child.kind_name()} can't be created: {why}")

    async def _patch(self, old: Object, new: Object, refusals: list[str]) -> None:
        try:
            await self._kube.patch(old, merge_patch(*map(msgspec.to_builtins, (old, new))))
        except (Denied, Rejected) as error:
            refusals.append(f"{old} can't be changed: {error}")

    async def _selected(self, parent: P, children: list[Object]) -> list[Object]:
        """A child that was relabelled is let go, and stays."""
        if not self._selector:
            return children
        selects = self._selector(parent).selects
        for child in children:
            if not selects(child.metadata.labels):
                others = [o for o in child.metadata.owner_references if o.uid != parent.uid]
                await self._kube.patch(child, {"metadata": {"ownerReferences": others}})
        return [child for child in children if selects(child.metadata.labels)]

    async def _listed(self, parent: P) -> list[Object]:
        assert self._selector
        (kind,) = self._child_kinds
        scope = Scope(parent.metadata.namespace, labels=str(self._selector(parent)))
        listed, _ = await self._kube.list(kind, scope)
        return [
            child for child in listed if child.is_controlled_by(parent) and self._parent_of(child)
        ]

    def _report(self, parent: P, problems: set[str]) -> None:
        for problem in problems - self._reported.pop(parent.key, set()):
            self._events.record(parent, "ChildNotMade", problem, warning=True)
        if problems:
            self._reported[parent.key] = problems

    def _parent_of(self, child: Object) -> list[Key]:
        is_marked = self._mark in child.metadata.annotations.items()
        return [child.neighbour(child.controller.name)] if child.controller and is_marked else []


def _unwanted(children: list[Object], outcome: Outcome) -> list[Object]:
    kept = {child.uid for child in outcome.children}
    return [child for child in children if child.uid not in kept and not child.deleting]
