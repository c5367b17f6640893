"""Counts what each namespace uses, and decides each request against that.

A request that was let through counts at once, though no watch has shown it yet. Nothing is awaited
between the count and the decision, so a burst can't pass a limit.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from poollet.api.compute import Machine, MachineClass
from poollet.api.core import ResourceQuota
from poollet.api.meta import Key, Need
from poollet.api.quotas import CPU, FORMER_SIZES, MEMORY, STORAGE
from poollet.api.snapshots import MachineSnapshot
from poollet.api.storage import Volume, VolumeSnapshot
from poollet.api.trash import UNDELETES
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.host_reports import HostReports
from poollet.controller.framework.indexes import by_namespace
from poollet.controller.quotas import former
from poollet.controller.quotas.former import Former
from poollet.controller.quotas.usage import (
    OverQuota,
    Usage,
    limits_of,
    require_countable,
    require_fit,
    storage_of,
    usage_of,
)
from poollet.kube.informer import Change, Index

Counted = Machine | Volume | MachineSnapshot | VolumeSnapshot
_KINDS = Machine, Volume, MachineSnapshot, VolumeSnapshot
_PROMISE_LIFE = 30.0  # seconds; a later step of the API server may yet refuse the request


class _Promise(NamedTuple):
    usage: Usage
    uid: str
    generation: int
    until: float


class Accounts:
    """Each namespace's usage, with what was just admitted."""

    def __init__(self, cluster: Cluster, changed: Callable[[str], None]) -> None:
        """`changed` is called with a namespace whose quotas or use may have changed."""
        self._kube = cluster.kube
        self._changed = changed
        self._promises: defaultdict[str, dict[Need, _Promise]] = defaultdict(dict)
        self._in_namespace: dict[type, Index[Any]] = {
            kind: cluster.index(kind, by_namespace) for kind in (*_KINDS, ResourceQuota)
        }
        self._former: defaultdict[str, Former] = defaultdict(Former)  # by UID
        self._hosts = cluster.shared(HostReports)
        self._hosts.listeners.append(self._trash_changed)
        self._classes = cluster.watch(MachineClass)
        self._quotas = cluster.watch(ResourceQuota, self._note)
        self._machines = cluster.watch(Machine, self._note)
        self._volumes = cluster.watch(Volume, self._note)
        cluster.watch(MachineSnapshot, self._note)
        cluster.watch(VolumeSnapshot, self._note)

    def limited_namespaces(self) -> list[str]:
        quotas = self._quotas.objects.values()
        return sorted({each.metadata.namespace for each in quotas if limits_of([each])})

    def quotas_in(self, namespace: str) -> list[ResourceQuota]:
        return self._in_namespace[ResourceQuota][namespace]

    def used_in(self, namespace: str) -> Usage:
        on_hosts = self._hosts.trash_in(namespace) + self._hosts.kept_in(namespace)
        return sum(self._stored_in(namespace).values(), Counter({STORAGE: on_hosts}))

    def former_sizes_in(self, namespace: str) -> str | None:
        """As they are written down."""
        uids = (each.uid for each in self._in_namespace[Machine][namespace])
        return former.encode({uid: self._former[uid] for uid in uids if uid in self._former})

    async def admit(self, new: Counted, old: Counted | None, *, is_dry_run: bool) -> None:
        """Raises `OverQuota`, or counts the change."""
        namespace = new.metadata.namespace
        limits = limits_of(self.quotas_in(namespace))
        if isinstance(new, Machine):
            wanted = usage_of(new, await self._class_of(new, limits))
        else:
            wanted = self._usage(new)
        had = self._usage(old) if old else Counter()
        kept = self._hosts.kept_in(namespace)
        if isinstance(new, Machine) and isinstance(old, Machine | None):
            require_countable(new, old, limits)
            if old and STORAGE in limits:
                self._former[new.uid].check_disks(old, new)
                kept = max(0, kept - self._former[new.uid].returning(old, new))

        taken = self._stored_in(namespace)
        for need, promise in self._open_promises(namespace).items():
            taken[need] = taken.get(need, Counter()) | promise.usage
        own = Need(type(new), new.key)
        counted = taken.get(own, Counter()) | had
        taken[own] = counted
        more = wanted - counted
        # One that is undeleted takes its disks out of the trash.
        trash = self._hosts.trash_in(namespace)
        if _is_being_undeleted(new):
            trash = max(0, trash - wanted[STORAGE])
        elif old and _is_being_undeleted(old):
            more[STORAGE] += min(trash, counted[STORAGE])
            taken[own] = counted - Counter({STORAGE: min(trash, counted[STORAGE])})
        require_fit(limits, sum(taken.values(), Counter()), more, trash, kept)
        if not is_dry_run:
            if isinstance(new, Machine) and isinstance(old, Machine):
                self._former[new.uid].note_disks(old, new)
            until = time.monotonic() + _PROMISE_LIFE
            promised = wanted | counted
            self._promises[namespace][own] = _Promise(
                promised, new.uid, new.metadata.generation, until
            )

    async def _class_of(self, subject: Machine, limits: Mapping[str, int]) -> MachineClass | None:
        if not {CPU, MEMORY} & limits.keys():
            return None
        key = Key("", subject.spec.machine_class_ref.name)
        found = self._classes.get(key) or await self._kube.get(MachineClass, key)
        if not found:
            raise OverQuota(f"MachineClass {key} does not exist, so the quota can't count it")
        return found

    def _usage(self, subject: Counted) -> Usage:
        if isinstance(subject, Machine):
            class_key = Key("", subject.spec.machine_class_ref.name)
            return usage_of(subject, self._classes.get(class_key))
        return Counter(
            {STORAGE: storage_of(subject, self._machines.objects, self._volumes.objects)}
        )

    def _former_size(self, subject: Counted) -> Usage:
        if isinstance(subject, Machine) and subject.uid in self._former:
            return self._former[subject.uid].size_of(subject)
        return Counter()

    def _trash_changed(self, namespace: str) -> None:
        if self.quotas_in(namespace):
            self._changed(namespace)

    def _note_class(self, change: Change[Machine]) -> None:
        machine = change.subject
        if change.what != "present":
            self._former.pop(machine.uid, None)
        elif self.quotas_in(machine.metadata.namespace):
            before = self._usage(change.before or machine)
            self._former[machine.uid].note_class(machine, before, self._usage(machine))

    def _stored_in(self, namespace: str) -> dict[Need, Usage]:
        return {
            Need(kind, each.key): self._usage(each) | self._former_size(each)
            for kind in _KINDS
            for each in self._in_namespace[kind][namespace]
        }

    def _open_promises(self, namespace: str) -> dict[Need, _Promise]:
        now = time.monotonic()
        promises = self._promises.pop(namespace, {})
        still_open = {need: each for need, each in promises.items() if each.until > now}
        if still_open:
            self._promises[namespace] = still_open
        return still_open

    def _note(self, change: Change[Any]) -> None:
        subject = change.subject
        namespace = subject.metadata.namespace
        if isinstance(subject, Machine):
            self._note_class(change)
        elif isinstance(subject, ResourceQuota) and not change.before:
            written = former.decode(subject.metadata.annotations.get(FORMER_SIZES, ""))
            for uid, recalled in written.items():  # by an earlier controller
                if self._former[uid] == Former():
                    self._former[uid] = recalled
        need = Need(type(subject), subject.key)
        promise = self._promises.get(namespace, {}).get(need)
        if promise and promise.uid == subject.uid:
            is_stored = subject.metadata.generation >= promise.generation
            if is_stored or change.what != "present":
                del self._promises[namespace][need]
        if isinstance(subject, ResourceQuota) or self.quotas_in(namespace):
            self._changed(namespace)


def _is_being_undeleted(subject: Counted) -> bool:
    is_asked = UNDELETES in subject.metadata.annotations
    return is_asked and isinstance(subject, Machine) and not subject.status.machine_id
