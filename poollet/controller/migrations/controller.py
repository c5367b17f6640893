"""Starts migrations, hands each Machine to its target, and says how it went."""

import asyncio
import time
from collections.abc import Hashable

import structlog
from msgspec.structs import replace

from iri.keys import READY
from iri.moves import Stage
from poollet.api import conditions
from poollet.api.compute import Machine, MachineClass, MachinePool
from poollet.api.meta import Key, timestamp
from poollet.api.migrations import NOT_UNDER_IRONCORE, MachineMigration, MigrationStatus
from poollet.api.reasons import MachineReason, MigrationReason
from poollet.base.errors import Stale
from poollet.controller.cluster import Cluster
from poollet.controller.migrations.admission import Never, NotNow, View, target_for
from poollet.controller.migrations.progress import Hosts, Standing, standing_of
from poollet.controller.pools.fences import Fences
from poollet.controller.pools.silence import is_unknown
from poollet.controller.scheduling import handover
from poollet.controller.scheduling.crowds import Crowds
from poollet.controller.scheduling.networks import MachineNetworks
from poollet.kube.client import Kube
from poollet.kube.informer import Change, Index
from poollet.kube.writes import set_finalizer, write_status

log = structlog.get_logger()

FINALIZER = "poollet.dev/migration"
_EVENT_REASONS = {"Succeeded": "Migrated", "Failed": "MigrationFailed"}  # by last phase
# In seconds.
_UNTIL_POOLS_ARE_CURRENT = 1.5  # a pool's status shows room that was just freed
_LOOK_AGAIN = 3.0


class Migrations:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._fences = Fences(cluster)
        self._crowds = Crowds(cluster)
        self._networks = MachineNetworks(cluster)
        self._open: Index[MachineMigration] = Index(_terms_of)
        self._refused_since: dict[str, float] = {}
        self._starting = asyncio.Lock()  # or two could take the same turn
        self._wake = cluster.queue("migration", self._reconcile).enqueue
        self._classes = cluster.watch(MachineClass)
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)
        self._migrations = cluster.watch(MachineMigration, self._migration_changed)

    async def _reconcile(self, key: Key) -> float | None:
        migration = self._migrations.get(key)
        if not migration:
            return None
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
        networks = await self._networks.of(machine)
        begun = self._open["begun"]
        going_to = {m.status.machine_uid: m.status.target_pool for m in begun if not m.spec.dry_run}
        crowd = self._crowds.around(machine, going_to)
        view = View(
            self._machines.objects,
            self._pools.objects,
            self._classes.objects,
            begun,
            crowd,
            networks,
        )
        target = target_for(migration, machine, view)
        refused_since = self._refused_since.pop(migration.uid, time.monotonic())
        if isinstance(target, NotNow):
            await _write(
                self._kube, migration, Standing("Pending", MigrationReason.QUEUED, *target)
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
        standing = standing_of(replace(migration, status=status), hosts, has_machine=bool(machine))
        if standing.phase == "Failed" and machine and machine.is_being_handed_away:
            await handover.withdraw(self._kube, machine)
        written = await _write(self._kube, migration, standing, status)
        is_news = written.is_over or not migration.is_under_way
        if machine and is_news and not migration.spec.dry_run:
            reason = _EVENT_REASONS.get(standing.phase, "Migrating")
            message = f"migration {migration.name}: {standing.message}"
            log.info(message)
            self._events.record(machine, reason, message, warning=standing.phase == "Failed")

    async def _machine_of(self, migration: MachineMigration) -> Machine | None:
        """From the API itself, unless the cache has it and nothing turns on it yet."""
        machine = self._machines.get(migration.machine_key)
        if not machine or machine.uid != migration.status.machine_uid or migration.has_moved:
            machine = await self._kube.get(Machine, migration.machine_key)
        return machine if machine and machine.uid == migration.status.machine_uid else None

    async def _hosts_of(self, migration: MachineMigration) -> Hosts:
        hosts = Hosts(set(), set())
        for name in (migration.status.source_pool, migration.status.target_pool):
            pool = self._pools.get(Key("", name))
            if not pool or is_unknown(pool):
                hosts.silent.add(name)
                if await self._fences.holds(name) or await self._fences.is_removed(name):
                    hosts.fenced.add(name)
        return hosts

    def _migration_changed(self, change: Change[MachineMigration]) -> None:
        self._open.update(change)
        self._wake(change.subject.key)
        if change.what != "present":
            self._refused_since.pop(change.subject.uid, None)
        if change.what != "present" or change.subject.is_over:
            self._wake_all("queued")

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        self._wake_all(("pool", change.subject.name))

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._wake_all(change.subject.key)

    def _wake_all(self, term: Hashable) -> None:
        for migration in sorted(
            self._open[term], key=lambda m: m.metadata.creation_timestamp or ""
        ):
            self._wake(migration.key)


def refuse_all(cluster: Cluster) -> None:
    """Under IronCore."""

    async def reconcile(key: Key) -> None:
        migration = migrations.get(key)
        if migration and not migration.is_over:
            await refuse(cluster.kube, migration, NOT_UNDER_IRONCORE)

    queue = cluster.queue("migration", reconcile)
    migrations = cluster.watch(MachineMigration, lambda change: queue.enqueue(change.subject.key))


async def refuse(kube: Kube, migration: MachineMigration, why: str) -> None:
    await _write(kube, migration, Standing("Failed", MigrationReason.NOT_MOVABLE, why))


async def _write(
    kube: Kube,
    migration: MachineMigration,
    standing: Standing,
    status: MigrationStatus | None = None,
) -> MachineMigration:
    status = status or migration.status
    now = timestamp()
    ready = conditions.condition(READY, standing.phase == "Succeeded", *standing[1:])
    status = replace(
        status,
        phase=standing.phase,
        conditions=conditions.merged(status.conditions, [ready], now),
        completion_time=now if standing.phase in _EVENT_REASONS else None,
    )
    return await write_status(kube, migration, status)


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
