"""Binds Machines to pools."""

import time

import structlog
from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import HOLD, Machine, MachineClass, MachinePool
from poollet.api.meta import Key, timestamp
from poollet.api.profiles import PROFILE, MachineProfile
from poollet.api.reasons import MachineReason
from poollet.controller.cluster import Cluster, by_namespace
from poollet.controller.scheduling.crowds import Crowds
from poollet.controller.scheduling.networks import MachineNetworks
from poollet.controller.scheduling.placement import (
    Ledger,
    NoPoolFits,
    Resources,
    images_of,
    place,
    resources_of,
)
from poollet.kube.errors import Conflict, Denied, Rejected
from poollet.kube.informer import Change, Index
from poollet.kube.writes import write_status

log = structlog.get_logger()

# By then, an agent that has written a Machine's status has counted it in its pool's too.
_QUIET = 2.0


class Scheduler:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._ledgers: dict[str, Ledger] = {}
        self._busy_at: dict[str, float] = {}
        self._chosen: dict[str, Ledger] = {}  # by UID, until the Machine is seen to be bound
        self._waiting: set[Key] = set()
        self._unseen: Index[Machine] = Index(lambda m: [m.pool] if _is_unseen(m) else [])
        self._machine_queue = cluster.queue("scheduler", self._schedule, 16, by_namespace)
        self._pool_queue = cluster.queue("ledger", self._settle)
        self._crowds = Crowds(cluster, self._wake_waiting)
        self._networks = MachineNetworks(cluster, self._wake_waiting)
        self._classes = cluster.watch(MachineClass, self._class_changed)
        self._profiles = cluster.watch(MachineProfile, self._wake_waiting)
        cluster.watch(MachinePool, self._pool_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)

    async def _schedule(self, key: Key) -> None:
        self._waiting.discard(key)
        machine = self._machines.get(key)
        if not machine or machine.pool or machine.deleting:
            return
        self._forget_choice(machine)
        class_name = machine.spec.machine_class_ref.name
        machine_class = self._classes.get(Key("", class_name))
        if why := machine.metadata.annotations.get(HOLD):
            await self._wait(machine, f"the annotation {HOLD} holds it: {why[:500]}")
        elif not machine_class:
            await self._wait(machine, f"MachineClass {class_name} does not exist")
        elif machine_class.flaw:
            await self._wait(machine, machine_class.flaw)
        else:
            await self._place(machine)

    async def _place(self, machine: Machine) -> None:
        wanted = self._resources(machine)
        profile = None
        if name := machine.metadata.annotations.get(PROFILE):
            profile = self._profiles.get(machine.neighbour(name))
            if not profile:
                await self._wait(machine, f"MachineProfile {name[:253]} does not exist")
                return
        networks = await self._networks.of(machine)
        going_to = {uid: ledger.pool.name for uid, ledger in self._chosen.items()}
        crowd = self._crowds.around(machine, going_to)
        images = images_of(machine, profile)
        placement = place(machine, wanted, self._ledgers.values(), images, crowd, networks)
        if isinstance(placement, NoPoolFits):
            await self._wait(machine, placement.why)
        else:
            await self._bind(machine, wanted, placement)

    async def _bind(self, machine: Machine, wanted: Resources, ledger: Ledger) -> None:
        ledger.count(machine.uid, wanted)
        self._chosen[machine.uid] = ledger
        self._note_busy(ledger.pool.name)
        try:
            await self._kube.patch(
                machine, {"spec": {"machinePoolRef": {"name": ledger.pool.name}}}
            )
        except Conflict:
            self._forget_choice(machine)
            self._wake_waiting()
            raise
        except (Denied, Rejected) as error:
            self._forget_choice(machine)
            self._wake_waiting()  # or its retries could keep the room from them for ever
            await self._explain(machine, f"it can't be bound: {error}")
            raise
        log.info("bound", pool=ledger.pool.name)

    async def _wait(self, machine: Machine, why: str) -> None:
        self._waiting.add(machine.key)
        await self._explain(machine, why)

    async def _explain(self, machine: Machine, why: str) -> None:
        said = conditions.condition(READY, False, MachineReason.UNSCHEDULABLE, why)
        merged = conditions.merged(machine.status.conditions, [said], timestamp())
        if merged != machine.status.conditions:
            await write_status(self._kube, machine, replace(machine.status, conditions=merged))
            self._events.record(machine, said.reason, said.message, warning=True)

    async def _settle(self, pool: str) -> float | None:
        rest = self._busy_at.get(pool, 0) + _QUIET - time.monotonic()
        if rest > 0:
            return rest
        self._busy_at.pop(pool, None)
        if ledger := self._ledgers.get(pool):
            self._count_unseen(ledger)
            ledger.settle()
            self._wake_waiting()
        return None

    def _count_unseen(self, ledger: Ledger) -> None:
        for machine in self._unseen[ledger.pool.name]:
            ledger.count(machine.uid, self._resources(machine))

    def _resources(self, machine: Machine) -> Resources:
        return resources_of(self._classes.get(Key("", machine.spec.machine_class_ref.name)))

    def _forget_choice(self, machine: Machine) -> None:
        if ledger := self._chosen.pop(machine.uid, None):
            ledger.discount(machine.uid)

    def _note_busy(self, pool: str) -> None:
        self._busy_at[pool] = time.monotonic()
        self._pool_queue.enqueue(pool)

    def _wake_waiting(self, _: object = None) -> None:
        while self._waiting:
            self._machine_queue.enqueue(self._waiting.pop())

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._unseen.update(change)
        machine = change.subject
        ledger = self._ledgers.get(change.subject.pool)
        if machine.pool or change.what != "present":
            self._forget_choice(machine)
        if machine.controller and machine.deleting:  # its fleet may have waited for its place
            self._wake_waiting()
        if not machine.pool:
            self._machine_queue.enqueue(machine.key)
        elif ledger and change.what == "present" and _is_unseen(machine):
            ledger.count(machine.uid, self._resources(machine))
        elif ledger and machine.uid in ledger.unseen:
            ledger.unseen.remove(machine.uid)
            self._note_busy(machine.pool)

    def _class_changed(self, _: object) -> None:
        """At a start, Machines may be listed before their classes."""
        for ledger in self._ledgers.values():
            self._count_unseen(ledger)
        self._wake_waiting()

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        pool = change.subject
        if change.what != "present":
            self._ledgers.pop(pool.name, None)
        else:
            ledger = self._ledgers.setdefault(pool.name, Ledger(pool, pool))
            ledger.pool = pool
            ledger.rooms.clear()
            self._count_unseen(ledger)
            if pool.name not in self._busy_at:
                ledger.settle()
        self._wake_waiting()


def _is_unseen(machine: Machine) -> bool:
    return bool(machine.pool) and not machine.status.observed_generation
