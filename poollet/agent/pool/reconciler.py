"""Keeps the MachinePool true, and its Lease alive."""

import asyncio
import contextlib
import datetime

import msgspec
import prometheus_client as prometheus

from iri.service import RuntimeFailure, RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.classes import map_classes
from poollet.agent.pool.addresses import pool_addresses
from poollet.agent.pool.registration import pool_lease, register
from poollet.agent.pool.status import Room, estimate_room, is_promised_room, status_of
from poollet.agent.runtime_watch import follow_changes
from poollet.api.compute import (
    IMPORTED_IMAGES,
    NETWORKS,
    POOL_FIELD,
    SHORTAGES,
    Machine,
    MachineClass,
    MachinePool,
)
from poollet.api.host_report import HOST_REPORT, HostReport
from poollet.api.meta import Key, timestamp
from poollet.api.migrations import CPU_MODELS, MAX_MIGRATIONS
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
# The Machine that has changed the room gets the agent and the API first.
_AFTER_A_MACHINE = 0.1


class MachinePoolReconciler:
    """Reports addresses, port, classes, room and health, and restores the topology labels."""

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
        self._migration_notes: dict[str, str | None] = {}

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
        if not change.WhichOneof("subject"):  # the runtime may be another
            self._migration_notes = {}

    async def _reconcile(self, key: Key) -> float:
        if self.runtime_answers:
            await asyncio.sleep(_AFTER_A_MACHINE)
        pool = await register(self._kube, self._options, self._pools.get(key))
        room: Room | RuntimeFailure
        try:
            async with asyncio.timeout(self._options.heartbeat_status_timeout):
                room = await self._room()
        except RuntimeFailure as error:
            room = error.with_traceback(None)
        except TimeoutError:
            room = RuntimeFailure("the runtime does not answer in time")
        self.runtime_answers = isinstance(room, Room)
        self.machine_count = len(self._machines.objects)
        if isinstance(room, Room):
            _measure(room)
            pool = await self._annotate(pool, room)
        status = status_of(pool, self._addresses, self._options.address.port, room, timestamp())
        if await write_status(self._kube, pool, status) is not pool:
            await asyncio.sleep(_LEAST_BETWEEN_WRITES)
        return min(self._options.heartbeat_interval, self._options.relist_period)

    async def _annotate(self, pool: MachinePool, room: Room) -> MachinePool:
        """Tells the controller what IronCore's status has no field for."""
        self._migration_notes = self._migration_notes or await self._ask_about_migrations()
        notes = {IMPORTED_IMAGES: await self._imported_images(), **self._migration_notes}
        with contextlib.suppress(Unsupported):
            notes |= self._report(await self._runtime.describe_host(), room)
        if all(pool.metadata.annotations.get(key) == text for key, text in notes.items()):
            return pool
        return await self._kube.patch(pool, {"metadata": {"annotations": notes}})

    def _report(self, host: extension.HostDescription, room: Room) -> dict[str, str | None]:
        """Gives the part that is for the pool's annotations."""
        addresses = {name: list(each.addresses) for name, each in host.addresses.items()}
        self._lease.annotate(
            {HOST_REPORT: str(HostReport(addresses=addresses, trash=dict(host.trash_bytes)))}
        )
        short = {name: why for name, why in host.shortages.items() if room.capacity.get(name)}
        shortages = msgspec.json.encode(short, order="sorted").decode() if short else None
        return {NETWORKS: ",".join(host.networks), SHORTAGES: shortages}

    async def _imported_images(self) -> str | None:
        try:
            return ",".join(await self._runtime.list_imported_images())
        except Unsupported:
            return None

    async def _ask_about_migrations(self) -> dict[str, str | None]:
        try:
            able = await self._runtime.describe_migrations()
        except Unsupported:
            return {MAX_MIGRATIONS: None, CPU_MODELS: None}
        except RuntimeFailure:  # it must not hold up the pool's status
            return {}
        return {MAX_MIGRATIONS: str(able.most_at_once), CPU_MODELS: ",".join(able.cpu_models)}

    async def _room(self) -> Room:
        mapped = await map_classes(self._runtime, self._classes.objects.values())
        capacity = {name: found.quantity for name, found in mapped.items()}
        now = datetime.datetime.now(datetime.UTC)
        promised = {
            machine.uid: mapped[name].machine_class.name
            for machine in self._by_having_vm[False]
            if (name := machine.spec.machine_class_ref.name) in mapped
            and is_promised_room(machine, now)
        }
        try:
            room = await self._runtime.room(promised)
        except Unsupported:
            in_use = (each.spec.machine_class_ref.name for each in self._machines.objects.values())
            return Room(capacity, estimate_room(capacity, in_use))
        return Room(capacity, {n: room.get(c.machine_class.name, 0) for n, c in mapped.items()})


def _measure(room: Room) -> None:
    for gauge, counts in ((CAPACITY, room.capacity), (ALLOCATABLE, room.allocatable)):
        gauge.clear()
        for name, count in counts.items():
            gauge.labels(name).set(count)
