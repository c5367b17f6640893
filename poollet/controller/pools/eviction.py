"""Migrates the Machines that a pool's NoExecute taint does not let stay, or else stops them."""

import datetime
import hashlib

import structlog
from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key, Ref, Taint, timestamp
from poollet.api.migrations import MachineMigration, MigrationSpec
from poollet.controller.cluster import Cluster
from poollet.kube.client import named
from poollet.kube.informer import Change, Index

log = structlog.get_logger()

_FAILURE_COUNTS = datetime.timedelta(minutes=1)


class Eviction:
    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._on_pool: Index[Machine] = Index(lambda machine: [machine.pool])
        self._queue = cluster.queue("eviction", self._reconcile)
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)
        self._migrations = cluster.watch(
            MachineMigration, lambda change: self._queue.enqueue(change.subject.machine_key)
        )

    async def _reconcile(self, key: Key) -> None:
        machine = self._machines.get(key)
        if not machine or machine.deleting or machine.status.state not in ("Running", "Shutdown"):
            return  # a migration could only fail, and it would be stopped for that
        pool = Key("", machine.pool)
        if not evicting(self._pools.get(pool), machine):
            return
        taint = evicting(await self._kube.get(MachinePool, pool), machine)  # a cache may be behind
        if not taint:
            return
        migration = self._migrations.get(_migration_key(machine))
        if not migration:
            owner = replace(machine.as_controller(), controller=False, block_owner_deletion=False)
            metadata = named(_migration_key(machine), owner_references=[owner])
            spec = MigrationSpec(machine_ref=Ref(name=machine.name), from_pool=machine.pool)
            await self._kube.create(MachineMigration(metadata=metadata, spec=spec))
        elif migration.status.phase == "Failed" and machine.spec.power != "Off":
            ended = datetime.datetime.fromisoformat(migration.status.completion_time or timestamp())
            if datetime.datetime.now(datetime.UTC) - ended > _FAILURE_COUNTS:
                await self._kube.delete(migration)  # it is of an earlier taint, so another is made
                return
            await self._kube.patch(machine, {"spec": {"power": "Off"}})
            why = conditions.find(migration.status.conditions, READY)
            message = (
                f"stopped, as pool {machine.pool} has the NoExecute taint {taint.key}, "
                f"and it can't move: {why.message if why else ''}"
            )
            log.warning(message)
            self._events.record(machine, "Evicted", message, warning=True)

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        if change.subject.spec.taints:
            for machine in self._on_pool[change.subject.name]:
                self._queue.enqueue(machine.key)

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._on_pool.update(change)
        if evicting(self._pools.get(Key("", change.subject.pool)), change.subject):
            self._queue.enqueue(change.subject.key)


def _migration_key(machine: Machine) -> Key:
    """Each spec gets one. So a Machine that was stopped for this then tries to move cold."""
    digest = hashlib.sha256(f"{machine.uid}/{machine.metadata.generation}".encode()).hexdigest()
    return machine.neighbour(f"{machine.name[:200].rstrip('.-')}-evicted-{digest[:8]}")


def evicting(pool: MachinePool | None, machine: Machine) -> Taint | None:
    taints = (each for each in (pool.spec.taints if pool else ()) if each.effect == "NoExecute")
    return next((each for each in taints if not machine.tolerates(each)), None)
