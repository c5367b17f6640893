"""One Machine's way out of a drained pool: live, else cold, else it stops, as the drain allows."""

import hashlib
import time

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.fleets import Fleet, MachineSet
from poollet.api.meta import Key, Ref
from poollet.api.operations.drains import DrainedMachine, DrainStep, PoolDrain
from poollet.api.operations.evictions import ASKS_TO_STOP, eviction_of, hook_failure, may_be_evicted
from poollet.api.operations.migrations import MachineMigration, MigrationSpec
from poollet.api.operations.operation import SUCCEEDED
from poollet.api.operations.restores import MachineRestore
from poollet.api.reasons import MigrationReason
from poollet.base.errors import Lasting, Waiting
from poollet.controller.fleets.owners import Owners
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import open_by_machine
from poollet.kube.client import named

_WAY_OUT = "--ignore-fleets takes it anyway"


class NotMoved(Lasting):
    """Its migration has failed."""


class DrainSteps:
    """Takes the step that a Machine's entry names, and gives the entry as it is then."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._owners = cluster.shared(Owners)
        self._machines = cluster.watch(Machine)
        self._migrations = cluster.watch(MachineMigration)
        self._restores = cluster.index(MachineRestore, open_by_machine)
        self._since: dict[tuple[str, str], tuple[str, float]] = {}  # by the drain's and its UID

    async def advance(self, drain: PoolDrain, entry: DrainedMachine) -> DrainedMachine:
        machine = self._machines.get(entry.key)
        if not machine or machine.uid != entry.uid or machine.deleting:
            after = _next(entry, DrainStep.NOT_MOVED, "is deleted")
        else:
            try:
                after = await self._take(drain, entry, machine)
            except Waiting:
                return entry
            except Lasting as failure:
                after = self._after_failure(drain, entry, machine, failure)
        self._since.pop((drain.uid, entry.uid), None)
        return after

    async def _take(
        self, drain: PoolDrain, entry: DrainedMachine, machine: Machine
    ) -> DrainedMachine:
        migration = self._migrations.get(_migration_key(drain, entry))
        if machine.pool != drain.spec.machine_pool_ref.name:  # also by someone else
            if migration and not migration.is_over:
                self._wait_for(drain, entry, "its migration to end", fails=False)
            elif not machine.has_its_power:
                self._wait_for(drain, entry, "its guest", fails=False)
            return _next(entry, DrainStep.MOVED, f"has moved to pool {machine.pool}")
        if entry.step in (DrainStep.COLD, DrainStep.STOPPING) and not migration:
            await self._ask_fleet(drain, entry, machine)
        if entry.step == DrainStep.STOPPING:
            if machine.spec.power != "Off":
                machine = await self._kube.patch(machine, {"spec": {"power": "Off"}})
            if not machine.is_off:
                self._wait_for(drain, entry, "its guest to stop")
            return _next(entry, DrainStep.STOPPED, "is stopped")
        if not migration and self._restores[machine.key]:
            self._wait_for(drain, entry, "its restore to end")
        if not migration:
            migration = await self._kube.create(_migration_for(drain, entry))
        ready = migration.status.ready
        if ready.reason == MigrationReason.HOST_SILENT:
            await self._kube.delete(migration)
            raise Lasting(ready.message)
        if not migration.is_over or (migration.status.phase == SUCCEEDED and migration.has_moved):
            raise Waiting
        if migration.status.phase == SUCCEEDED:
            return replace(entry, step=DrainStep.COLD, refusals={})
        if ready.reason == MigrationReason.TARGET_REFUSED:
            return replace(
                entry, refusals=entry.refusals | {migration.status.target_pool: ready.message}
            )
        has_run_out = entry.refusals and not migration.status.target_pool
        raise NotMoved("; ".join(entry.refusals.values()) if has_run_out else ready.message)

    def _after_failure(
        self, drain: PoolDrain, entry: DrainedMachine, machine: Machine, failure: Lasting
    ) -> DrainedMachine:
        why = str(failure)
        if (eviction := eviction_of(machine)) and eviction.hook:
            why += ". If its hook has taken it out of service, restart it"
        if entry.step == DrainStep.STOPPING:
            return _next(entry, DrainStep.NOT_MOVED, f"did not stop: {why}")
        is_live = entry.step == DrainStep.LIVE and machine.spec.power == "On"
        can_go_cold = is_live and isinstance(failure, NotMoved)
        if can_go_cold and drain.spec.cold:
            return _next(entry, DrainStep.CHECKING, f"will be restarted to move: {why}")
        if drain.spec.stop:
            return _next(
                entry, DrainStep.STOPPING, f"can't move: {why}. It will be stopped, and stays here."
            )
        choice = "--stop leaves it here, powered off"
        if can_go_cold:
            choice = "--cold restarts it on another host, and --stop powers it off here"
        return _next(entry, DrainStep.NOT_MOVED, f"can't move: {why}. {choice}.")

    async def _ask_fleet(self, drain: PoolDrain, entry: DrainedMachine, machine: Machine) -> None:
        """Returns once its fleet can spare it, and its hook has passed."""
        fleet = self._owners.outermost_of(machine)
        if not fleet or drain.spec.ignore_fleets or machine.spec.power == "Off":
            return
        eviction = eviction_of(machine)
        if eviction and eviction.request == drain.uid:
            if may_be_evicted(machine):
                return
            if failure := hook_failure(machine):
                raise Lasting(failure)
            self._wait_for(drain, entry, f"its hook; {_WAY_OUT}")
        if not isinstance(fleet, MachineSet) and machine.is_ready:
            most = fleet.spec.may_be_unavailable
            if self._stopped_before(drain, entry, fleet) >= most:
                raise Lasting(
                    f"{fleet} lets only {most} be unavailable. "
                    f"Raise its maxUnavailable, or {_WAY_OUT}"
                )
        if machine.metadata.annotations.get(ASKS_TO_STOP) != drain.uid:
            await self._kube.patch(
                machine, {"metadata": {"annotations": {ASKS_TO_STOP: drain.uid}}}
            )
        self._wait_for(drain, entry, f"{fleet} to spare it; {_WAY_OUT}")

    def _stopped_before(self, drain: PoolDrain, entry: DrainedMachine, fleet: Fleet) -> int:
        """How many of that fleet the drain leaves powered off before this one."""
        earlier = drain.status.machines[: drain.status.machines.index(entry)]
        stopped = (each for each in earlier if each.step in (DrainStep.STOPPING, DrainStep.STOPPED))
        machines = filter(None, (self._machines.get(each.key) for each in stopped))
        is_stopping = entry.step == DrainStep.STOPPING
        return (
            sum(self._owners.outermost_of(each) == fleet for each in machines) if is_stopping else 0
        )

    def _wait_for(
        self, drain: PoolDrain, entry: DrainedMachine, what: str, *, fails: bool = True
    ) -> None:
        """Raises `Waiting` for as long as the drain's timeout allows."""
        key = drain.uid, entry.uid
        if self._since.get(key, ("",))[0] != what:
            self._since[key] = what, time.monotonic()
        timeout = drain.spec.timeout_seconds
        if time.monotonic() - self._since[key][1] < timeout:
            raise Waiting
        if fails:
            raise Lasting(f"gave up after {timeout} s waiting for {what}")


def _next(entry: DrainedMachine, step: DrainStep, what: str) -> DrainedMachine:
    return replace(entry, step=step, message=f"{entry.machine} {what}"[:1000], refusals={})


def _migration_key(drain: PoolDrain, entry: DrainedMachine) -> Key:
    """It follows from the entry, so no attempt is made twice."""
    attempt = f"{drain.uid} {entry.uid} {entry.step} {len(entry.refusals)}"
    digest = hashlib.sha256(attempt.encode()).hexdigest()[:8]
    return Key(entry.key.namespace, f"{entry.key.name[:200].rstrip('.-')}-drain-{digest}")


def _migration_for(drain: PoolDrain, entry: DrainedMachine) -> MachineMigration:
    spec = MigrationSpec(
        machine_ref=Ref(name=entry.key.name),
        from_pool=drain.spec.machine_pool_ref.name,
        avoided_pools=list(entry.refusals),
        cold=entry.step != DrainStep.LIVE,
        dry_run=entry.step == DrainStep.CHECKING,
    )
    owner = replace(drain.as_owner(), controller=True)
    return MachineMigration(
        metadata=named(_migration_key(drain, entry), owner_references=[owner]), spec=spec
    )
