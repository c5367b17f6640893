"""Migrates the Machines that a pool's NoExecute taint does not let stay, or else stops them."""

import datetime
import hashlib

import structlog

from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key, Ref, Taint, timestamp
from poollet.api.operations.migrations import MachineMigration, MigrationSpec
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_pool
from poollet.kube.client import named

log = structlog.get_logger()

_FAILURE_COUNTS = datetime.timedelta(minutes=1)


class Eviction:
    """The controller of NoExecute taints."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._pools = cluster.watch(MachinePool)
        self._migrations = cluster.watch(MachineMigration)
        on_pool = cluster.index(Machine, by_pool)
        (
            cluster.for_kind(Machine, "eviction", self._reconcile, lambda c: self._taint(c.subject))
            .watches(MachinePool, lambda pool: on_pool.keys(pool.name) if pool.spec.taints else [])
            .owns(MachineMigration)
        )

    async def _reconcile(self, machine: Machine) -> None:
        if machine.deleting or machine.status.state not in ("Running", "Shutdown"):
            return  # a migration could only fail, and it would be stopped for that
        if not self._taint(machine):
            return
        pool = await self._kube.get(MachinePool, Key("", machine.pool))  # a cache may be behind
        taint = evicting(pool, machine)
        if not taint:
            return
        migration = self._migrations.get(_migration_key(machine))
        if not migration:
            metadata = named(_migration_key(machine), owner_references=[machine.as_owner()])
            spec = MigrationSpec(machine_ref=Ref(name=machine.name), from_pool=machine.pool)
            await self._kube.create(MachineMigration(metadata=metadata, spec=spec))
        elif migration.status.phase == "Failed" and machine.spec.power != "Off":
            ended = datetime.datetime.fromisoformat(migration.status.completion_time or timestamp())
            if datetime.datetime.now(datetime.UTC) - ended > _FAILURE_COUNTS:
                await self._kube.delete(migration)  # it is of an earlier taint, so another is made
                return
            await self._kube.patch(machine, {"spec": {"power": "Off"}})
            message = (
                f"stopped, as pool {machine.pool} has the NoExecute taint {taint.key}, "
                f"and it can't move: {migration.status.ready.message}"
            )
            log.warning(message)
            self._events.record(machine, "Evicted", message, warning=True)

    def _taint(self, machine: Machine) -> Taint | None:
        return evicting(self._pools.get(Key("", machine.pool)), machine)


def _migration_key(machine: Machine) -> Key:
    """Each spec gets one. So a Machine that was stopped for this then tries to move cold."""
    digest = hashlib.sha256(f"{machine.uid}/{machine.metadata.generation}".encode()).hexdigest()
    return machine.neighbour(f"{machine.name[:200].rstrip('.-')}-evicted-{digest[:8]}")


def evicting(pool: MachinePool | None, machine: Machine) -> Taint | None:
    taints = (each for each in (pool.spec.taints if pool else ()) if each.effect == "NoExecute")
    return next((each for each in taints if not machine.tolerates(each)), None)
