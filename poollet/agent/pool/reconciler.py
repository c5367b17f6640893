"""Keeps the MachinePool true, and its Lease alive."""

import asyncio
import datetime

import msgspec
import prometheus_client as prometheus

from iri.service import RuntimeFailure, RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.classes import map_classes
from poollet.agent.pool.addresses import pool_addresses
from poollet.agent.pool.init import pool_lease, register
from poollet.agent.pool.status import (
    PoolCapacity,
    amounts_of,
    estimate_allocatable,
    has_reservation,
    status_of,
)
from poollet.agent.runtime_watch import follow_changes
from poollet.api.compute import (
    AMOUNTS,
    ARCHITECTURE,
    CPU_MODELS,
    IMPORTED_IMAGES,
    MAX_MIGRATIONS,
    NETWORKS,
    POOL_FIELD,
    SHORTAGES,
    Machine,
    MachineClass,
    MachinePool,
)
from poollet.api.host_report import HOST_REPORT, HostReport
from poollet.api.meta import Key, timestamp
from poollet.base.tasks import in_thread, together
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, Index, watching
from poollet.kube.writes import write_status
from poollet.options import AgentOptions

CAPACITY = prometheus.Gauge(
    "poollet_class_capacity", "Machines that fit the empty host.", ["class"]
)
ALLOCATABLE = prometheus.Gauge("poollet_class_allocatable", "Machines that still fit.", ["class"])

# Many Machines that come at once cause a few writes to the pool, not one each.
_LEAST_BETWEEN_WRITES = 0.15
# The Machine that has changed the capacity gets the agent and the API first.
_AFTER_A_MACHINE = 0.1


class MachinePoolReconciler:
    """Reports addresses, port, classes, capacity and health, and restores the topology labels."""

    def __init__(self, kube: Kube, runtime: RuntimeService, options: AgentOptions) -> None:
        self._kube = kube
        self._runtime = runtime
        self._options = options
        self._key = Key("", options.pool_name)
        self._addresses = pool_addresses(options)
        self._by_having_vm: Index[Machine] = Index(lambda m: [bool(m.status.machine_id)])
        self.queue = WorkQueue("pool", self._reconcile)
        self.runtime_answers = False
        self.machine_count = 0

    async def run(self) -> None:
        """Runs until it is cancelled. Raises `Fatal` if another agent takes the pool."""
        kube = self._kube
        bound_here = Scope(fields=f"{POOL_FIELD}={self._key.name}")
        async with (
            watching(kube, MachinePool, self._wake, Scope.only(self._key)) as self._pools,
            watching(kube, MachineClass, self._wake) as self._classes,
            watching(kube, Machine, self._machine_changed, bound_here) as self._machines,
        ):
            self._wake()
            self._lease = lease = await in_thread(pool_lease, kube, self._options)
            await together(
                self.queue.run(),
                lease.keep(self._options.heartbeat_interval),
                follow_changes(self._runtime, self._runtime_changed),
            )

    def _wake(self, _: object = None) -> None:
        self.queue.enqueue(self._key)

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._by_having_vm.update(change)
        if change.what != "present" or not change.before or not change.subject.status.machine_id:
            self._wake()

    def _runtime_changed(self, change: extension.Change) -> None:
        if change.WhichOneof("subject") in (None, "capacity"):
            self._wake()

    async def _reconcile(self, key: Key) -> float:
        if self.runtime_answers:
            await asyncio.sleep(_AFTER_A_MACHINE)
        pool = await register(self._kube, self._options, self._pools.get(key))
        figures: PoolCapacity | RuntimeFailure
        try:
            async with asyncio.timeout(self._options.heartbeat_status_timeout):
                figures, host = await self._describe_host()
        except RuntimeFailure as error:
            figures = error.with_traceback(None)
        except TimeoutError:
            figures = RuntimeFailure("the runtime does not answer in time")
        self.runtime_answers = isinstance(figures, PoolCapacity)
        self.machine_count = len(self._machines.objects)
        if isinstance(figures, PoolCapacity):
            _measure(figures)
            pool = await self._annotate(pool, figures, host)
        status = status_of(pool, self._addresses, self._options.address.port, figures, timestamp())
        if await write_status(self._kube, pool, status) is not pool:
            await asyncio.sleep(_LEAST_BETWEEN_WRITES)
        return min(self._options.heartbeat_interval, self._options.relist_period)

    async def _annotate(
        self, pool: MachinePool, figures: PoolCapacity, host: extension.Host | None
    ) -> MachinePool:
        """Tells the controller what IronCore's status has no field for."""
        keys = IMPORTED_IMAGES, NETWORKS, SHORTAGES, MAX_MIGRATIONS, CPU_MODELS, ARCHITECTURE
        notes: dict[str, str | None] = dict.fromkeys([*keys, *AMOUNTS.values()])
        if host:
            addresses = {name: list(each.addresses) for name, each in host.addresses.items()}
            report = HostReport(
                addresses=addresses,
                trash=dict(host.trash_bytes),
                kept=dict(host.kept_bytes),
                vms=dict(host.vms),
            )
            self._lease.annotate({HOST_REPORT: str(report)})
            short = {
                name: why for name, why in host.shortages.items() if figures.capacity.get(name)
            }
            notes = {
                IMPORTED_IMAGES: ",".join(host.imported_images),
                NETWORKS: ",".join(host.networks),
                SHORTAGES: msgspec.json.encode(short, order="sorted").decode() if short else None,
                MAX_MIGRATIONS: str(host.max_migrations),
                CPU_MODELS: ",".join(host.cpu_models),
                ARCHITECTURE: host.architecture,
                **amounts_of(host, pool.metadata.annotations),
            }
        if all(pool.metadata.annotations.get(key) == text for key, text in notes.items()):
            return pool
        return await self._kube.patch(pool, {"metadata": {"annotations": notes}})

    async def _describe_host(self) -> tuple[PoolCapacity, extension.Host | None]:
        mapped = await map_classes(self._runtime, self._classes.objects.values())
        capacity = {name: found.quantity for name, found in mapped.items()}
        now = datetime.datetime.now(datetime.UTC)
        promised = {
            machine.uid: mapped[name].machine_class.name
            for machine in self._by_having_vm[False]
            if (name := machine.spec.machine_class_ref.name) in mapped
            and has_reservation(machine, now)
        }
        try:
            host = await self._runtime.describe_host(promised)
        except Unsupported:
            in_use = (each.spec.machine_class_ref.name for each in self._machines.objects.values())
            return PoolCapacity(capacity, estimate_allocatable(capacity, in_use)), None
        left = {name: host.allocatable[each.machine_class.name] for name, each in mapped.items()}
        return PoolCapacity(capacity, left), host


def _measure(figures: PoolCapacity) -> None:
    for gauge, counts in ((CAPACITY, figures.capacity), (ALLOCATABLE, figures.allocatable)):
        gauge.clear()
        for name, count in counts.items():
            gauge.labels(name).set(count)
