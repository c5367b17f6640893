"""The one ledger of capacity, for new Machines, migrations and takeovers alike."""

import contextlib
import math
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from iri.migrations import Stage
from iri.resources import SETTINGS
from poollet.api.compute import CLASS_PREFIX, Machine, MachineClass, MachinePool
from poollet.api.meta import Key
from poollet.api.operations.migrations import MachineMigration
from poollet.api.quantity import whole
from poollet.api.reasons import MachineReason
from poollet.controller.framework.cluster import Cluster
from poollet.kube.informer import Change

Resources = Mapping[str, int]
# In seconds. By then, an agent that has taken a Machine has counted it in its pool's status too.
_QUIET = 2.0


@dataclass
class Ledger:
    """A pool's capacity. Its status lags behind a burst, so recent Machines are counted here."""

    pool: MachinePool
    settled: MachinePool  # as it was when it last had been quiet for a while
    recent: dict[str, Resources] = field(default_factory=dict)  # by UID: those since then
    unseen: set[str] = field(default_factory=set)  # of them, those that its agent has yet to see
    _fitting: dict[str, int] = field(default_factory=dict)  # a cache, by class

    def copy(self) -> "Ledger":
        return Ledger(self.pool, self.settled, dict(self.recent), set(self.unseen))

    def count(self, uid: str, resources: Resources) -> None:
        self.recent[uid] = resources
        self.unseen.add(uid)
        self._fitting.clear()

    def discount(self, uid: str) -> None:
        self.recent.pop(uid, None)
        self.unseen.discard(uid)
        self._fitting.clear()

    def settle(self) -> None:
        self.settled = self.pool
        self.recent = {uid: self.recent[uid] for uid in self.unseen}
        self._fitting.clear()

    def fitting(self, class_name: str, wanted: Resources) -> int:
        if class_name not in self._fitting:
            # Which resource is scarce on the host is not known, so the worst one counts.
            shares = (
                Fraction(sum(each.get(name, 0) for each in self.recent.values()), need)
                for name, need in wanted.items()
                if need > 0
            )
            left = _allocatable(self.settled, class_name) - math.ceil(max(shares, default=0))
            self._fitting[class_name] = min(left, _allocatable(self.pool, class_name))
        return self._fitting[class_name]


class Capacity:
    """Keeps a ledger for each pool. The `listeners` hear when more may fit."""

    def __init__(self, cluster: Cluster) -> None:
        self.ledgers: dict[str, Ledger] = {}
        self.listeners: list[Callable[[], None]] = []
        self._busy_at: dict[str, float] = {}
        self._reserved: dict[str, Ledger] = {}  # by UID, until the Machine is seen to be bound
        self._wake = cluster.for_keys("ledger", self._settle).wake
        self._unseen = cluster.index(Machine, lambda m: [m.pool] if _is_unseen(m) else [])
        self._migrations = cluster.index(MachineMigration, _by_target)
        self._classes = cluster.watch(MachineClass, self._class_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)
        cluster.watch(MachinePool, self._pool_changed)
        cluster.watch(MachineMigration, self._migration_changed)

    def resources_of(self, machine: Machine) -> Resources:
        with contextlib.suppress(ValueError):
            if found := self._classes.get(Key("", machine.spec.machine_class_ref.name)):
                given = found.capabilities
                return {name: whole(given[name]) for name in given if name not in SETTINGS}
        return {}

    def destinations(self) -> dict[str, str]:
        """By UID, the pools of the Machines that are on their way."""
        moving = {m.status.machine_uid: m.status.target_pool for m in self._migrations["any"]}
        return moving | {uid: ledger.pool.name for uid, ledger in self._reserved.items()}

    def reserve(self, machine: Machine, ledger: Ledger) -> None:
        """Until the Machine is bound, or it is released."""
        ledger.count(machine.uid, self.resources_of(machine))
        self._reserved[machine.uid] = ledger
        self._note_busy(ledger.pool.name)

    def release(self, machine: Machine) -> None:
        if ledger := self._reserved.pop(machine.uid, None):
            ledger.discount(machine.uid)

    async def _settle(self, pool: str) -> float | None:
        delay = self._busy_at.get(pool, 0) + _QUIET - time.monotonic()
        if delay > 0:
            return delay
        self._busy_at.pop(pool, None)
        if ledger := self.ledgers.get(pool):
            self._count_unseen(ledger)
            ledger.settle()
            self._notify()
        return None

    def _count_unseen(self, ledger: Ledger) -> None:
        name = ledger.pool.name
        arriving = (self._machines.get(each.machine_key) for each in self._migrations["to", name])
        for machine in (*self._unseen[name], *filter(None, arriving)):
            ledger.count(machine.uid, self.resources_of(machine))

    def _note_seen(self, pool: str, uid: str) -> None:
        ledger = self.ledgers.get(pool)
        if ledger and uid in ledger.unseen:
            ledger.unseen.remove(uid)
            self._note_busy(pool)

    def _note_busy(self, pool: str) -> None:
        self._busy_at[pool] = time.monotonic()
        self._wake(pool)

    def _notify(self) -> None:
        for listener in self.listeners:
            listener()

    def _machine_changed(self, change: Change[Machine]) -> None:
        machine = change.subject
        if machine.pool or change.what != "present":
            self.release(machine)
        if change.before and change.before.pool not in ("", machine.pool):
            self._note_seen(change.before.pool, machine.uid)
        if change.what != "present" or not _is_unseen(machine):
            self._note_seen(machine.pool, machine.uid)
        elif ledger := self.ledgers.get(machine.pool):
            ledger.count(machine.uid, self.resources_of(machine))

    def _migration_changed(self, change: Change[MachineMigration]) -> None:
        status = change.subject.status
        if ledger := self.ledgers.get(status.target_pool):
            if change.before and _by_target(change.before):
                self._note_seen(status.target_pool, status.machine_uid)
            self._count_unseen(ledger)

    def _class_changed(self, _: object) -> None:
        """At a start, Machines may be listed before their classes."""
        for ledger in self.ledgers.values():
            self._count_unseen(ledger)
        self._notify()

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        pool = change.subject
        if change.what != "present":
            self.ledgers.pop(pool.name, None)
        else:
            ledger = self.ledgers.setdefault(pool.name, Ledger(pool, pool))
            ledger.pool = pool
            ledger._fitting.clear()
            self._count_unseen(ledger)
            if pool.name not in self._busy_at:
                ledger.settle()
        self._notify()


def _is_unseen(machine: Machine) -> bool:
    """Whether it is bound to a pool whose agent has yet to take it."""
    is_taken_over = machine.is_moving_for(MachineReason.FENCED) and not machine.is_being_handed_away
    return bool(machine.pool) and (is_taken_over or not machine.status.observed_generation)


def _by_target(migration: MachineMigration) -> list[Hashable]:
    if not migration.is_under_way or migration.spec.dry_run:
        return []
    is_admitted = migration.status.target.stage not in ("", Stage.EXPECTED)
    return ["any"] if is_admitted else ["any", ("to", migration.status.target_pool)]


def _allocatable(pool: MachinePool, class_name: str) -> int:
    try:
        return whole(pool.status.allocatable.get(CLASS_PREFIX + class_name, 0))
    except ValueError:
        return 0
