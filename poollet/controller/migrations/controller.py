"""Starts migrations, hands each Machine to its target, and says how it went."""

import asyncio
import time
from collections.abc import Hashable

import structlog
from msgspec.structs import replace

from iri.migrations import Stage
from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key
from poollet.api.operations.migrations import NOT_UNDER_IRONCORE, MachineMigration, MigrationStatus
from poollet.api.operations.restores import MachineRestore
from poollet.api.reasons import MachineReason, MigrationReason
from poollet.base.errors import Stale
from poollet.controller.framework.builder import changes, is_gone
from poollet.controller.framework.capacity import Capacity
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.host_reports import HostReports
from poollet.controller.framework.indexes import open_by_machine
from poollet.controller.framework.liveness import Liveness, PoolState
from poollet.controller.migrations.admission import Never, NotNow, View, target_for
from poollet.controller.migrations.progress import Hosts, MigrationPhase, phase_of
from poollet.controller.scheduling import handover
from poollet.controller.scheduling.constraints import Constraints
from poollet.kube.client import Kube
from poollet.kube.writes import set_finalizer, write_status

log = structlog.get_logger()

FINALIZER = "poollet.dev/migration"
_EVENT_REASONS = {"Succeeded": "Migrated", "Failed": "MigrationFailed"}  # by last phase
# In seconds.
_UNTIL_POOLS_ARE_CURRENT = 1.5  # a pool's status shows capacity that was just freed
_LOOK_AGAIN = 3.0


class Migrations:
    """Admits each MachineMigration, and follows what its two hosts report."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._liveness = cluster.shared(Liveness)
        self._capacity = cluster.shared(Capacity)
        self._constraints = cluster.shared(Constraints)
        self._hosts = cluster.shared(HostReports)
        self._refused_since: dict[str, float] = {}
        self._starting = asyncio.Lock()  # or two could take the same turn
        self._machines = cluster.watch(Machine)
        self._open = cluster.index(MachineMigration, _terms_of)
        self._restores = cluster.index(MachineRestore, open_by_machine)
        (
            cluster.for_kind(MachineMigration, "migration", self._reconcile)
            .watches(MachinePool, lambda pool: self._oldest_first(("pool", pool.name)))
            .watches(Machine, lambda machine: self._oldest_first(machine.key))
            .watches(MachineMigration, self._queued, lambda c: is_gone(c) or c.subject.is_over)
            .watches(MachineRestore, self._queued, changes(lambda each: each.is_over))
        )

    async def _reconcile(self, migration: MachineMigration) -> float | None:
        if migration.is_under_way:
            return await self._follow(migration)
        if migration.is_over or migration.deleting:
            await set_finalizer(self._kube, migration, FINALIZER, held=False)
            return None
        async with self._starting:
            return await self._start(migration)

    async def _start(self, migration: MachineMigration) -> float | None:
        machine = await self._kube.get(Machine, migration.machine_key)
        if not machine:
            await refuse(self._kube, migration, f"there is no Machine {migration.machine_key}")
            return None
        if machine.ready.reason == MachineReason.VM_MISSING:
            await self._follow_vm(migration, machine)
            return None
        needs = await self._constraints.of(machine)
        view = View(self._capacity.ledgers, self._open["begun"], needs, self._restores[machine.key])
        target = target_for(migration, machine, view)
        refused_since = self._refused_since.pop(migration.uid, time.monotonic())
        if isinstance(target, NotNow):
            await _write(
                self._kube, migration, MigrationPhase("Pending", MigrationReason.QUEUED, *target)
            )
            return _LOOK_AGAIN
        if isinstance(target, Never):
            if time.monotonic() - refused_since < _UNTIL_POOLS_ARE_CURRENT:
                self._refused_since[migration.uid] = refused_since
                return _UNTIL_POOLS_ARE_CURRENT / 3
            await refuse(self._kube, migration, target.why)
            return None
        migration = await set_finalizer(self._kube, migration, FINALIZER, held=True)
        status = MigrationStatus(
            machine_uid=machine.uid,
            machine_id=machine.status.vm_id,
            source_pool=machine.pool,
            target_pool=target,
        )
        await self._report(migration, status, machine, Hosts(set(), set()))
        return None

    async def _follow_vm(self, migration: MachineMigration, machine: Machine) -> None:
        """Binds a Machine to the pool that has its VM, as it must after a restore of etcd."""
        spec = migration.spec
        names = [spec.machine_pool_ref.name] if spec.machine_pool_ref else self._capacity.ledgers
        vm_id = machine.status.vm_id
        pools = [name for name in names if self._hosts.vms_in(name).get(vm_id) == machine.uid]
        if spec.from_pool or len(pools) != 1 or pools == [machine.pool]:
            found = f"these have one, so name it: {', '.join(pools)}" if pools else "no other has"
            await refuse(self._kube, migration, f"pool {machine.pool} lacks its VM, and {found}")
            return
        if not spec.dry_run:
            machine = await handover.announce(self._kube, machine, pools[0], MachineReason.MIGRATED)
            await handover.complete(self._kube, machine)
        reason = MigrationReason.WOULD_MOVE if spec.dry_run else MigrationReason.MOVED
        current = MigrationPhase("Succeeded", reason, f"its VM is in pool {pools[0]} already")
        await _write(self._kube, migration, current, MigrationStatus(target_pool=pools[0]))

    async def _follow(self, migration: MachineMigration) -> float | None:
        hosts = await self._hosts_of(migration)
        machine = await self._machine_of(migration)
        status = migration.status
        if why := _why_cancelled(migration, machine, hosts):
            status = replace(status, cancelled=status.cancelled or why)
        is_on_the_source = machine is not None and machine.pool == status.source_pool
        if machine and is_on_the_source and status.target_pool in hosts.fenced:
            if machine.is_being_handed_away:
                await handover.withdraw(self._kube, machine)
            if status.target.stage not in ("", Stage.ABSENT):
                status = replace(status, target=replace(status.target, stage=Stage.LOST))
        elif machine and is_on_the_source and _is_to_be_handed_over(status):
            machine = await self._hand_over(migration, machine)
        if machine and machine.pool == status.target_pool:
            status = replace(status, handed_over=True)
        await self._report(migration, status, machine, hosts)
        return _LOOK_AGAIN if hosts.silent else None

    async def _hand_over(self, migration: MachineMigration, machine: Machine) -> Machine:
        live = await self._kube.get(MachineMigration, migration.key)
        if not live or live.uid != migration.uid or not _is_to_be_handed_over(live.status):
            raise Stale("the migration has changed")
        target = migration.status.target_pool
        machine = await handover.announce(self._kube, machine, target, MachineReason.MIGRATED)
        return await handover.complete(self._kube, machine)

    async def _report(
        self,
        migration: MachineMigration,
        status: MigrationStatus,
        machine: Machine | None,
        hosts: Hosts,
    ) -> None:
        current = phase_of(replace(migration, status=status), hosts, has_machine=bool(machine))
        if current.phase == "Failed" and machine and machine.is_being_handed_away:
            await handover.withdraw(self._kube, machine)
        written = await _write(self._kube, migration, current, status)
        is_new = written.is_over or not migration.is_under_way
        if machine and is_new and not migration.spec.dry_run:
            reason = _EVENT_REASONS.get(current.phase, "Migrating")
            message = f"migration {migration.name}: {current.message}"
            log.info(message)
            self._events.record(machine, reason, message, warning=current.phase == "Failed")

    async def _machine_of(self, migration: MachineMigration) -> Machine | None:
        """From the API itself, unless the cache has it and nothing turns on it yet."""
        machine = self._machines.get(migration.machine_key)
        if not machine or machine.uid != migration.status.machine_uid or migration.has_moved:
            machine = await self._kube.get(Machine, migration.machine_key)
        return machine if machine and machine.uid == migration.status.machine_uid else None

    async def _hosts_of(self, migration: MachineMigration) -> Hosts:
        hosts = Hosts(set(), set())
        for name in (migration.status.source_pool, migration.status.target_pool):
            state = await self._liveness.state_of(name)
            if state is not PoolState.ALIVE:
                hosts.silent.add(name)
            if state.is_off:
                hosts.fenced.add(name)
        return hosts

    def _queued(self, _: object) -> list[Key]:
        return self._oldest_first("queued")

    def _oldest_first(self, term: Hashable) -> list[Key]:
        migrations = sorted(self._open[term], key=lambda m: m.metadata.creation_timestamp or "")
        return [each.key for each in migrations]


def refuse_all(cluster: Cluster) -> None:
    """Under IronCore."""

    async def reconcile(migration: MachineMigration) -> None:
        if not migration.is_over:
            await refuse(cluster.kube, migration, NOT_UNDER_IRONCORE)

    cluster.for_kind(MachineMigration, "migration", reconcile)


async def refuse(kube: Kube, migration: MachineMigration, why: str) -> None:
    await _write(kube, migration, MigrationPhase("Failed", MigrationReason.NOT_MOVABLE, why))


async def _write(
    kube: Kube,
    migration: MachineMigration,
    current: MigrationPhase,
    status: MigrationStatus | None = None,
) -> MachineMigration:
    return await write_status(kube, migration, (status or migration.status).in_phase(*current))


def _is_to_be_handed_over(status: MigrationStatus) -> bool:
    """Only on the target's own word."""
    has_stayed = status.source.stage in (Stage.STAYING, Stage.STAYED)
    return status.target.stage in (Stage.ARRIVED, Stage.KEPT) and not has_stayed


def _why_cancelled(migration: MachineMigration, machine: Machine | None, hosts: Hosts) -> str:
    if migration.deleting:
        return "it was deleted"
    if not machine or machine.deleting:
        return "its Machine is being deleted"
    if hosts.silent:
        return f"pool {min(hosts.silent)} fell silent"
    return ""


def _terms_of(migration: MachineMigration) -> list[Hashable]:
    if migration.is_under_way:
        pools = migration.status.source_pool, migration.status.target_pool
        return ["begun", migration.machine_key, *(("pool", name) for name in pools)]
    return [] if migration.is_over else ["queued"]
