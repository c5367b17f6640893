"""Binds Machines to pools."""

import structlog

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import HOLD, Machine, MachineClass
from poollet.api.fleets import MachineGroup, MachineSet
from poollet.api.images import MachineImage
from poollet.api.meta import Key
from poollet.api.networks.networking import Network
from poollet.api.profiles import PROFILE, MachineProfile
from poollet.api.reasons import MachineReason
from poollet.controller.framework.builder import changes
from poollet.controller.framework.capacity import Capacity, Ledger
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.host_reports import HostReports
from poollet.controller.framework.liveness import Liveness
from poollet.controller.scheduling.constraints import Constraints
from poollet.controller.scheduling.placement import NoPoolFits, place
from poollet.kube.errors import Conflict, Denied, Rejected

log = structlog.get_logger()

_LOOK_AGAIN = 2.0  # seconds


class Scheduler:
    """Gives each Machine without a pool the best that fits, or says why none does."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting: set[Key] = set()
        self._capacity = cluster.shared(Capacity)
        self._constraints = cluster.shared(Constraints)
        self._hosts = cluster.shared(HostReports)
        self._liveness = cluster.shared(Liveness)
        self._classes = cluster.watch(MachineClass)
        self._profiles = cluster.watch(MachineProfile)
        self._controller = (
            cluster.for_kind(Machine, "scheduler", self._schedule, lambda c: not c.subject.pool, 16)
            .watches(MachineProfile, self._take_waiting)
            .watches(MachineImage, self._take_waiting)
            .watches(Network, self._take_waiting, changes(lambda each: each.metadata.annotations))
            .watches(MachineSet, self._take_waiting, changes(lambda each: each.spec.spread))
            .watches(MachineGroup, self._take_waiting, changes(lambda each: each.spec.spread))
            # Its fleet may have waited for its place.
            .watches(Machine, self._take_waiting, lambda change: change.subject.deleting)
        )
        self._capacity.listeners.append(self._wake_waiting)

    async def _schedule(self, machine: Machine) -> float | None:
        self._waiting.discard(machine.key)
        if machine.pool or machine.deleting:
            return None
        self._capacity.release(machine)
        if silent := await self._liveness.unheard_since_a_restore(machine):
            await self._explain(machine, f"it waits for pool {silent}, which may have its VM")
            return _LOOK_AGAIN
        needs = await self._constraints.of(machine)
        if ledger := self._capacity.ledgers.get(self._hosts.pool_with(machine)):
            await self._bind(machine, ledger)  # the API has lost that, as in a restore of etcd
            return None
        placement = self._obstacle(machine) or place(
            machine, needs, self._capacity.ledgers.values()
        )
        if isinstance(placement, NoPoolFits):
            self._waiting.add(machine.key)
            await self._explain(machine, placement.why)
        else:
            await self._bind(machine, placement)
        return None

    def _obstacle(self, machine: Machine) -> NoPoolFits | None:
        class_name = machine.spec.machine_class_ref.name
        machine_class = self._classes.get(Key("", class_name))
        profile = machine.metadata.annotations.get(PROFILE)
        if why := machine.metadata.annotations.get(HOLD):
            return NoPoolFits(f"the annotation {HOLD} holds it: {why[:500]}")
        if not machine_class:
            return NoPoolFits(f"MachineClass {class_name} does not exist")
        if machine_class.validation_error:
            return NoPoolFits(machine_class.validation_error)
        if profile and not self._profiles.get(machine.neighbour(profile)):
            return NoPoolFits(f"MachineProfile {profile[:253]} does not exist")
        return None

    async def _bind(self, machine: Machine, ledger: Ledger) -> None:
        self._capacity.reserve(machine, ledger)
        patch = {"spec": {"machinePoolRef": {"name": ledger.pool.name}}}
        try:
            await self._cluster.kube.patch(machine, patch)
        except (Conflict, Denied, Rejected) as error:
            self._capacity.release(machine)
            self._wake_waiting()  # or its retries could keep the capacity from them for ever
            if not isinstance(error, Conflict):
                await self._explain(machine, f"it can't be bound: {error}")
            raise
        log.info("bound", pool=ledger.pool.name)

    async def _explain(self, machine: Machine, why: str) -> None:
        ready = conditions.condition(READY, False, MachineReason.UNSCHEDULABLE, why)
        await self._cluster.set_ready(machine, machine.status.state, ready)

    def _take_waiting(self, _: object = None) -> set[Key]:
        waiting, self._waiting = self._waiting, set()
        return waiting

    def _wake_waiting(self) -> None:
        for key in self._take_waiting():
            self._controller.wake(key)
