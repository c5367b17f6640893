"""Asks each PowerSwitch for its state now and then, so that a fault shows before the day."""

import time

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import MachinePool
from poollet.api.failover import PowerSwitch
from poollet.api.meta import Key, timestamp
from poollet.api.reasons import SwitchReason
from poollet.base.errors import Transient
from poollet.controller.failover import fence_agent
from poollet.controller.framework.builder import is_no_status_write
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.liveness import Liveness
from poollet.kube.writes import write_status

# In seconds.
_CHECK_EVERY = 300.0
_AFTER_A_FAULT = 15.0


class Switches:
    """The controller of PowerSwitches."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._liveness = cluster.shared(Liveness)
        self._pools = cluster.watch(MachinePool)
        self._cached = cluster.watch(PowerSwitch)
        self._off_since: dict[str, float] = {}  # by UID
        self.of_pool = cluster.index(PowerSwitch, _by_pool)
        cluster.for_kind(PowerSwitch, "power-switch", self._reconcile, is_no_status_write)

    def problem_of(self, pool: str) -> str:
        """Why its host could not be switched off, as far as the last checks tell."""
        for switch in self.of_pool[pool]:
            ready = conditions.find(switch.status.conditions, READY)
            if not ready or ready.status != "True":
                return ready.message if ready else f"{switch} has yet to answer"
        return "" if self.of_pool[pool] else f"pool {pool} has no PowerSwitch"

    async def check(self, switch: PowerSwitch) -> str:
        """Asks it now, and gives the message of its condition."""
        reason, message = await self._ask(switch)
        switch = self._cached.get(switch.key) or switch
        if is_contradicted(switch) and reason is not SwitchReason.ON:  # only "on" clears its name
            reason = SwitchReason.CONTRADICTED
            message = _contradiction(switch)
        ready = conditions.tracked(switch, READY, reason is SwitchReason.ON, reason, message)
        merged = conditions.merged(switch.status.conditions, [ready], timestamp())
        await write_status(self._kube, switch, replace(switch.status, conditions=merged))
        return message

    async def _reconcile(self, switch: PowerSwitch) -> float:
        await self.check(switch)
        now = self._cached.get(switch.key) or switch
        return _CHECK_EVERY if conditions.is_true(now.status.conditions, READY) else _AFTER_A_FAULT

    async def _ask(self, switch: PowerSwitch) -> tuple[SwitchReason, str]:
        pool = switch.spec.machine_pool_ref.name
        if not self._pools.get(Key("", pool)):
            return SwitchReason.FAILS, f"there is no MachinePool {pool}"
        try:
            is_on = await fence_agent.is_on(self._kube, switch)
        except Transient as error:
            self._off_since.pop(switch.uid, None)
            return SwitchReason.FAILS, str(error)
        if is_on:
            self._off_since.pop(switch.uid, None)
            return SwitchReason.ON, f"{switch} answers, and says that the host is on"
        # Between two answers of "off", the host has renewed its Lease twice.
        since = self._off_since.setdefault(switch.uid, time.monotonic())
        if self._liveness.renewals_since(pool, since) > 1:
            return SwitchReason.CONTRADICTED, _contradiction(switch)
        return SwitchReason.OFF, f"{switch} says that the host is off"


def is_contradicted(switch: PowerSwitch) -> bool:
    ready = conditions.find(switch.status.conditions, READY)
    return ready is not None and ready.reason == SwitchReason.CONTRADICTED


def _contradiction(switch: PowerSwitch) -> str:
    return f"{switch} said that the host was off while it ran: is it the switch of another host?"


def _by_pool(switch: PowerSwitch) -> list[str]:
    return [switch.spec.machine_pool_ref.name]
