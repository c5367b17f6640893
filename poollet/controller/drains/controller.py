"""Cordons a pool, has each of its Machines moved or stopped, and says when none is left."""

import time

from msgspec.structs import replace

from poollet.api.compute import CONTROL_PLANE, POOL_FIELD, Machine, MachinePool
from poollet.api.meta import Key
from poollet.api.operations.drains import DrainedMachine, DrainStatus, DrainStep, PoolDrain
from poollet.api.operations.migrations import NOT_UNDER_IRONCORE, TARGET_FIELD, MachineMigration
from poollet.api.operations.operation import FAILED, SUCCEEDED
from poollet.api.reasons import DrainReason
from poollet.base.errors import Lasting
from poollet.controller.drains.steps import DrainSteps
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_owner, by_pool
from poollet.controller.framework.operations import LEFT_FOR_LONG, History, updated
from poollet.kube.client import Scope
from poollet.kube.writes import write_status

_AT_ONCE = 8  # each host has its own limit too
_LOOK_AGAIN = 1.0  # seconds


class Drains:
    """Each step stands in the status, so a new controller goes on there, with new timeouts."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kube = cluster.kube
        self._history = History()
        self._steps = DrainSteps(cluster)
        self._idle_since: dict[str, float] = {}  # by UID
        self._machines = cluster.index(Machine, by_pool)
        self._migrations = cluster.index(MachineMigration, by_owner)
        cluster.watch(PoolDrain, self._history.saw)
        cluster.for_kind(PoolDrain, "drain", self._reconcile).owns(MachineMigration)

    async def _reconcile(self, drain: PoolDrain) -> float | None:
        if drain.is_over or drain.deleting:
            self._idle_since.pop(drain.uid, None)
            for migration in self._migrations[drain.uid]:
                if not (migration.is_over or migration.deleting):
                    await self._kube.delete(migration)
            return None
        try:
            await self._require_cordon(drain)
            status = await self._advance(drain)
        except Lasting as why:
            status = drain.status.in_phase(FAILED, DrainReason.NOT_DRAINED, str(why))
        await write_status(self._kube, drain, updated(status))
        return _LOOK_AGAIN

    async def _require_cordon(self, drain: PoolDrain) -> None:
        name = drain.spec.machine_pool_ref.name
        if self._cluster.is_ironcore:
            raise Lasting(NOT_UNDER_IRONCORE)
        if self._history.is_outdated(drain):
            raise Lasting(LEFT_FOR_LONG)
        pool = await self._kube.get(MachinePool, Key("", name))
        if not pool:
            raise Lasting(f"there is no MachinePool {name}")
        if not pool.is_cordoned:
            if drain.status.phase:
                raise Lasting(f"pool {name} was uncordoned")
            await self._require_other_members(pool)
            await self._kube.patch(pool, pool.cordon_patch(is_cordoned=True))

    async def _require_other_members(self, pool: MachinePool) -> None:
        """A drained host is about to go down, and two members that are down may lose quorum."""
        if CONTROL_PLANE not in pool.metadata.labels or pool.is_silent:
            return
        for other in (await self._kube.list(MachinePool, Scope(labels=CONTROL_PLANE)))[0]:
            if other.name != pool.name and (other.is_cordoned or other.is_silent):
                raise Lasting(
                    f"members of the control plane are drained one at a time, and {other.name} is "
                    + ("silent: mend or remove it" if other.is_silent else "cordoned: uncordon it")
                )

    async def _advance(self, drain: PoolDrain) -> DrainStatus:
        """A step is written down before it is taken."""
        pool = drain.spec.machine_pool_ref.name
        entries = {each.uid: each for each in drain.status.machines}
        open_ones = [each for each in entries.values() if not each.is_over]
        moving = [each for each in open_ones if each.step != DrainStep.STOPPING]
        for entry in moving[:_AT_ONCE] or open_ones:  # a stop could use up what a fleet can spare
            entries[entry.uid] = await self._steps.advance(drain, entry)

        machines = self._machines[pool]
        awaited = []
        if not open_ones:  # from the API itself; these first, since one that ends brings a Machine
            coming, _ = await self._kube.list(
                MachineMigration, Scope(fields=f"{TARGET_FIELD}={pool}")
            )
            machines, _ = await self._kube.list(Machine, Scope(fields=f"{POOL_FIELD}={pool}"))
            awaited = [f"{each.key} to be deleted" for each in machines if each.deleting]
            awaited += [
                f"{m.machine_key}, which is on its way here" for m in coming if m.is_under_way
            ]
        for each in sorted(machines, key=lambda machine: machine.key):
            has_returned = (
                not open_ones and each.uid in entries and entries[each.uid].step == DrainStep.MOVED
            )
            if has_returned and not each.deleting:
                message = f"{each.key} was moved back"
                entries[each.uid] = replace(
                    entries[each.uid], step=DrainStep.NOT_MOVED, message=message
                )
            elif each.uid not in entries and not each.deleting:
                entries[each.uid] = DrainedMachine(
                    machine=str(each.key), uid=each.uid, step=DrainStep.LIVE
                )

        status = replace(drain.status, machines=list(entries.values()))
        moved = len(status.in_step(DrainStep.MOVED))
        if open_ones or not all(each.is_over for each in entries.values()):
            self._idle_since.pop(drain.uid, None)
            return status.in_phase(
                "Draining", DrainReason.UNDER_WAY, f"{moved} of {len(entries)} moved"
            )
        if awaited:
            idle_for = time.monotonic() - self._idle_since.setdefault(drain.uid, time.monotonic())
            if idle_for > drain.spec.timeout_seconds:
                raise Lasting(f"pool {pool} is cordoned, but still waits for {awaited[0]}")
            return status.in_phase("Draining", DrainReason.UNDER_WAY, f"waiting for {awaited[0]}")
        stopped = status.in_step(DrainStep.STOPPED)
        running = (each for each in machines if not (each.is_off and str(each.key) in stopped))
        if left := sorted(str(each.key) for each in running):
            message = f"{moved} moved, and pool {pool} is cordoned, but still has {', '.join(left)}"
            return status.in_phase(FAILED, DrainReason.NOT_DRAINED, message)
        return status.in_phase(
            SUCCEEDED, DrainReason.DRAINED, f"pool {pool} is drained: {moved} moved"
        )
