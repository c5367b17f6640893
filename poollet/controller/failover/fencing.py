"""Switches a silent host off, and fences its pool on that evidence alone."""

import structlog

from iri.keys import PLUGIN
from poollet.api.compute import (
    FENCED,
    LEASE_NAMESPACE,
    SWITCHED_OFF,
    Machine,
    MachinePool,
    fence_for,
)
from poollet.api.core import Lease
from poollet.api.failover import Failover, PowerSwitch, failover_of
from poollet.api.meta import Key
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.reasons import PoolReason
from poollet.base.errors import Stale, Transient
from poollet.base.options import Endpoint
from poollet.controller.failover import fence_agent, signs_of_life
from poollet.controller.failover.switches import Switches, is_contradicted
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_pool
from poollet.controller.framework.liveness import Liveness
from poollet.kube.retries import despite_conflicts

log = structlog.get_logger()

# In seconds.
_LOOK_AGAIN = 1.0
_AFTER_A_REFUSAL = 5.0
_WHILE_UNNEEDED = 10.0
_TO_BOOT = 600.0  # for a host that is on, and that this controller has never heard
_SSH_PORT = 22
_MOST_GUESTS_ASKED = 32


class Fencing:
    """Its keys are the names of pools that have a PowerSwitch."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._liveness = cluster.shared(Liveness)
        self._switches = cluster.shared(Switches)
        self._pools = cluster.watch(MachinePool)
        self._machines = cluster.index(Machine, by_pool)
        self._nics = cluster.watch(NetworkInterface)
        self._networks = cluster.watch(Network)
        self._reported: dict[str, str] = {}  # by pool, why it is not fenced
        cluster.for_keys("fencing", self._reconcile).watches(
            PowerSwitch, lambda switch: [switch.spec.machine_pool_ref.name]
        )

    async def _reconcile(self, name: str) -> float | None:
        if not self._switches.of_pool[name]:
            return None
        pool = self._pools.get(Key("", name))
        if delay := self._liveness.time_until_suspect(name):
            self._reported.pop(name, None)
            return delay
        is_asked_for = any(map(_waits_for_failover, self._machines[name]))
        if not (pool and is_asked_for) or self._liveness.is_marked_off(name):
            return _WHILE_UNNEEDED
        if not self._liveness.has_witnesses(name):
            self._report(pool, "half the hosts or more are silent, so the fault may be ours")
            return _LOOK_AGAIN
        try:
            await self._fence(pool)
        except Stale:
            return _LOOK_AGAIN
        except Transient as why:
            self._report(pool, str(why))
        return _AFTER_A_REFUSAL

    async def _fence(self, pool: MachinePool) -> None:
        switches = self._switches.of_pool[pool.name]
        mark = self._liveness.last_renewal(pool.name)
        if any(map(is_contradicted, switches)):
            raise Transient(self._switches.problem_of(pool.name))
        if self._liveness.may_be_booting(pool.name, _TO_BOOT):
            for switch in switches:
                if await fence_agent.is_on(self._kube, switch):
                    raise Transient("its host is on, and may be booting after a power cut")
        await self._require_no_life(pool, mark)
        if not self._liveness.has_witnesses(pool.name):
            raise Stale
        log.warning("the host is silent and does not answer, so it is switched off")
        for switch in switches:
            await fence_agent.switch_off(self._kube, switch)
        await self._require_no_life(pool, mark)

        async def declare() -> None:
            if live := await self._kube.get(MachinePool, pool.key):
                notes = {"metadata": {"annotations": {FENCED: mark, SWITCHED_OFF: mark}}}
                await self._kube.patch(live, live.cordon_patch(is_cordoned=True) | notes)

        await despite_conflicts(declare)
        message = "its host was silent, and is switched off: its Machines fail over"
        log.warning(message)
        self._events.record(pool, PoolReason.SWITCHED_OFF, message, warning=True)

    async def _require_no_life(self, pool: MachinePool, mark: str) -> None:
        port = pool.status.daemon_endpoints.machinepoollet_endpoint.port or _SSH_PORT
        own = [Endpoint(each.address, port) for each in pool.status.addresses]
        if alive := await signs_of_life.first_to_answer([*own, *self._guests_on_lans(pool)]):
            who = "its host" if alive in own else "a guest of it"
            raise Transient(f"{who} still answers at {alive.host}")
        if fence_for(await self._kube.get(Lease, Key(LEASE_NAMESPACE, pool.name))) != mark:
            raise Stale("its agent is back")

    def _guests_on_lans(self, pool: MachinePool) -> list[Endpoint]:
        """Any other guest is reached only through its host. What a guest says is not believed."""
        found = []
        for machine in self._machines[pool.name]:
            for entry in machine.spec.network_interfaces:
                nic = self._nics.get(machine.neighbour(machine.object_name(entry)))
                network = self._networks.get(nic.network_key) if nic else None
                if nic and network and network.metadata.annotations.get(PLUGIN) == "lan":
                    found += [Endpoint(ip, _SSH_PORT) for ip in nic.status.ips]
        return found[:_MOST_GUESTS_ASKED]

    def _report(self, pool: MachinePool, why: str) -> None:
        if self._reported.get(pool.name) != why:
            self._reported[pool.name] = why
            message = f"it is silent, and is not fenced: {why}"
            log.warning(message)
            self._events.record(pool, PoolReason.NOT_FENCED, message, warning=True)


def _waits_for_failover(machine: Machine) -> bool:
    """Without one such, switching the host off could only harm."""
    return failover_of(machine) is not Failover.NONE and not (machine.is_off or machine.deleting)
