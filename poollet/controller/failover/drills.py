"""Tells the forecast: to a PoolDrill at once, and all the time in conditions and a metric."""

import contextlib

import prometheus_client as prometheus
from msgspec.structs import replace

from poollet.api import conditions
from poollet.api.compute import Machine, MachinePool
from poollet.api.conditions import Condition
from poollet.api.failover import (
    CAN_FAIL_OVER,
    FAILOVER,
    HAS_FORMER_DISKS,
    RECOVERED_FROM,
    DrillStatus,
    Failover,
    Forecast,
    PoolDrill,
    PowerSwitch,
    failover_of,
    reason_for,
)
from poollet.api.meta import Key, timestamp
from poollet.api.operations.migrations import NOT_UNDER_IRONCORE
from poollet.api.operations.operation import FAILED, SUCCEEDED
from poollet.api.reasons import DrillReason, MachineReason
from poollet.controller.failover.forecast import Forecaster, typo_in_failover
from poollet.controller.failover.switches import Switches
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.host_reports import HostReports
from poollet.controller.framework.indexes import by_pool
from poollet.controller.framework.liveness import Liveness
from poollet.kube.writes import write_status

AT_RISK = prometheus.Gauge(
    "poollet_failover_at_risk", "Machines that ask for failover, and would not get it.", ["pool"]
)

# In seconds.
_FORECAST_EVERY = 10.0
_ANSWER_LASTS = 600.0
_OURS = CAN_FAIL_OVER, HAS_FORMER_DISKS


class Drills:
    """The controller of PoolDrills, and of the Machines' conditions about failover."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._forecaster = Forecaster(cluster)
        self._switches = cluster.shared(Switches)
        self._liveness = cluster.shared(Liveness)
        self._hosts = cluster.shared(HostReports)
        self._pools = cluster.watch(MachinePool)
        self._machines = cluster.watch(Machine)
        self._on_pool = cluster.index(Machine, by_pool)
        cluster.for_kind(PoolDrill, "drill", self._answer)
        cluster.for_keys("forecast", self._report, workers=1).watches(
            Machine, lambda each: [each.pool] if _is_concerned(each) else [], changes(_aspect)
        ).watches(PowerSwitch, lambda switch: [switch.spec.machine_pool_ref.name])

    async def _answer(self, drill: PoolDrill) -> float | None:
        if not drill.is_over:
            drill = await write_status(self._kube, drill, await self._drill(drill))
        if (left := _ANSWER_LASTS - drill.status.seconds_since_end) > 0:
            return left
        await self._kube.delete(drill)
        return None

    async def _drill(self, drill: PoolDrill) -> DrillStatus:
        pool = drill.spec.machine_pool_ref.name
        if not self._pools.get(Key("", pool)):
            return drill.status.in_phase(FAILED, DrillReason.AT_RISK, f"there is no pool {pool}")
        switches = {
            each.name: await self._switches.check(each) for each in self._switches.of_pool[pool]
        }
        forecasts = await self._forecaster.forecast(pool)
        status = replace(drill.status, switches=switches, machines=forecasts)
        asking = sum(each.failover != Failover.NONE for each in forecasts)
        if broken := sum(each.breaks_promise for each in forecasts):
            message = f"{broken} of the {asking} Machines that ask for failover would not get it"
            return status.in_phase(FAILED, DrillReason.AT_RISK, message)
        message = f"each Machine that asks for failover would get it: {asking} in all"
        if not asking:
            notes = "no Machine asks for failover", self._forecaster.why_no_quorum(pool)
            message = "; ".join(filter(None, notes))
        return status.in_phase(SUCCEEDED, DrillReason.COVERED, message)

    async def _report(self, pool: str) -> float | None:
        if not (pool and any(map(_is_concerned, self._on_pool[pool]))):
            with contextlib.suppress(KeyError):
                AT_RISK.remove(pool)
            return None
        if self._liveness.is_marked_off(pool):  # their condition Ready tells what becomes of them
            return _FORECAST_EVERY
        forecasts = await self._forecaster.forecast(pool)
        AT_RISK.labels(pool).set(sum(each.breaks_promise for each in forecasts))
        for forecast in forecasts:
            machine = self._machines.get(forecast.key)
            if machine and machine.pool == pool and _is_concerned(machine):
                await self._set_conditions(machine, forecast)
        return _FORECAST_EVERY

    async def _set_conditions(self, machine: Machine, forecast: Forecast) -> None:
        ours = list(filter(None, [_can_fail_over(machine, forecast), self._former_disks(machine)]))
        ended = set(_OURS) - {each.type for each in ours}
        kept = [each for each in machine.status.conditions if each.type not in ended]
        merged = conditions.merged(kept, ours, timestamp())
        await write_status(self._kube, machine, replace(machine.status, conditions=merged))

    def _former_disks(self, machine: Machine) -> Condition | None:
        pool = machine.metadata.annotations.get(RECOVERED_FROM, "")
        is_back = pool != machine.pool and not self._liveness.is_marked_off(pool)
        if not (is_back and self._hosts.vms_in(pool).get(machine.status.vm_id) == machine.uid):
            return None
        message = (
            f"pool {pool} is back, and keeps the disks from before the recovery, which are newer "
            f"than that backup: `poollet orphan export {machine.status.vm_id} FILE` there gives one"
        )
        return conditions.condition(HAS_FORMER_DISKS, True, MachineReason.HOST_RETURNED, message)


def refuse_drills(cluster: Cluster) -> None:
    async def refuse(drill: PoolDrill) -> None:
        if not drill.is_over:
            failed = drill.status.in_phase(FAILED, DrillReason.AT_RISK, NOT_UNDER_IRONCORE)
            await write_status(cluster.kube, drill, failed)

    cluster.for_kind(PoolDrill, "drill", refuse)


def _can_fail_over(machine: Machine, forecast: Forecast) -> Condition | None:
    """Before its first start, too little is known of it."""
    asks = forecast.failover != Failover.NONE or typo_in_failover(machine)
    if not asks or machine.status.state in ("", "Pending"):
        return conditions.find(machine.status.conditions, CAN_FAIL_OVER) if asks else None
    reason = reason_for(failover_of(machine), is_covered=not forecast.problem)
    return conditions.condition(CAN_FAIL_OVER, not forecast.problem, reason, forecast.problem)


def _is_concerned(machine: Machine) -> bool:
    annotations = machine.metadata.annotations
    has_ours = any(each.type in _OURS for each in machine.status.conditions)
    return FAILOVER in annotations or RECOVERED_FROM in annotations or has_ours


def _aspect(machine: Machine) -> object:
    return machine.metadata.annotations.get(FAILOVER), machine.spec, machine.status.state
