"""Decides when a Machine is looked at: it hears of every change that may concern one."""

import contextlib
import random
from collections.abc import AsyncIterator, Callable, Iterable, Mapping

from iri import keys
from iri.service import RuntimeService
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1.event_pb2 import EventSpec
from poollet.agent.machine import matching
from poollet.agent.machine.claims import Claims
from poollet.agent.runtime_watch import Poller, follow_changes
from poollet.agent.secrets import once_granted
from poollet.api.compute import POOL_FIELD, Machine, MachineClass, MachinePool
from poollet.api.core import Secret
from poollet.api.meta import Key, Need, Object, ObjectMeta
from poollet.kube.client import Kube, Scope
from poollet.kube.events import Recorder
from poollet.kube.informer import Change, Handler, watching
from poollet.kube.waits import Waits
from poollet.options import AgentOptions

EVERYTHING = Key("", "")  # in the queue, it stands for a look at all Machines and VMs
_RESYNC = 600  # seconds


class Watches:
    """`wake` queues a Machine's key. What the watches have seen is kept, and can be asked for."""

    def __init__(
        self,
        kube: Kube,
        runtime: RuntimeService,
        options: AgentOptions,
        claims: Claims,
        events: Recorder,
        wake: Callable[[Key], None],
    ) -> None:
        self._kube = kube
        self._runtime = runtime
        self._pool_name = options.pool_name
        self._claims = claims
        self._events = events
        self._wake = wake
        self._waits = Waits(kube, wake)
        self._poller = Poller(runtime, options.relist_period)
        self._waiting_for_capacity: set[Key] = set()
        self._runtime_name = ""

    @contextlib.asynccontextmanager
    async def watching_the_api(self, listeners: Iterable[Handler[Machine]]) -> AsyncIterator[None]:
        """Enters once the caches are filled. The listeners hear of each change to a Machine."""

        def machine_changed(change: Change[Machine]) -> None:
            for listener in listeners:
                listener(change)
            self._wake(change.subject.key)

        bound_here = Scope(fields=f"{POOL_FIELD}={self._pool_name}")
        async with (
            watching(self._kube, Machine, machine_changed, bound_here) as self._machines,
            watching(self._kube, MachineClass, lambda _: self._capacity_changed()) as self._classes,
            self._claims.watching(),
        ):
            with contextlib.closing(self._waits):
                yield

    async def watch_the_runtime(self) -> None:
        await follow_changes(self._runtime, self._runtime_changed)
        # This runtime has no watch.
        self._wake(EVERYTHING)
        async for change in self._poller.changes():
            self._runtime_changed(change)

    async def wake_all(self) -> float:
        """The safety net. It also finds orphans, and new keys in Secrets, which are not watched."""
        for vm in await self._runtime.list_machines():
            if key := matching.key_in(vm.metadata.labels):
                self._wake(key)
        for key in self._machines.objects:
            self._wake(key)
        return _RESYNC * random.uniform(0.5, 1)

    def machine(self, key: Key) -> Machine | None:
        return self._machines.get(key)

    @property
    def classes(self) -> Mapping[Key, MachineClass]:
        return self._classes.objects

    async def get(self, need: Need) -> Object | None:
        """From a watch if one covers it, else from the API."""
        if need.kind is Secret:
            return await once_granted(lambda: self._waits.get(need))
        return self._claims.cached(need) or await self._waits.get(need)

    async def runtime_name(self) -> str:
        if not self._runtime_name:
            self._runtime_name = (await self._runtime.version()).runtime_name
        return self._runtime_name

    def wait_for_objects(self, machine: Machine, needs: Iterable[Need]) -> None:
        """Has the Machine woken when one of them changes."""
        claimed = {Need(type(each), each.key) for each in self._claims.held_by(machine)}
        self._waits.set(machine.key, [need for need in needs if need not in claimed])

    def wait_for_capacity(self, key: Key) -> None:
        self._waiting_for_capacity.add(key)

    def stop_waiting_for_capacity(self, key: Key) -> None:
        self._waiting_for_capacity.discard(key)

    def stop_waiting(self, key: Key) -> None:
        self._waits.set(key, ())
        self.stop_waiting_for_capacity(key)

    def expect_changes(self) -> None:
        """A call has changed the runtime. One that has no watch is now polled sooner."""
        self._poller.hurry()

    def _capacity_changed(self) -> None:
        for key in self._waiting_for_capacity:
            self._wake(key)

    def _runtime_changed(self, change: extension.Change) -> None:
        match change.WhichOneof("subject"):
            case "machine":
                if key := matching.key_in(change.machine.labels):
                    self._wake(key)
                if heir := change.machine.labels.get(keys.OFFERED_TO):
                    self._wake(Key.parse(heir))
            case "event":
                self._pass_on(change.event.spec)
            case "capacity":
                self._capacity_changed()
            case "migration" | "snapshot" | "tunnels" | "restore":
                pass
            case _:  # the watch is new, and the runtime may be another
                self._runtime_name = ""
                self._wake(EVERYTHING)

    def _pass_on(self, event: EventSpec) -> None:
        if event.reason == keys.TRASH_PURGED:
            pool = MachinePool(metadata=ObjectMeta(name=self._pool_name))
            self._events.record(pool, event.reason, event.message, warning=True)
        labels = event.involved_object_meta.labels
        key = matching.key_in(labels)
        machine = self.machine(key) if key else None
        if machine and machine.uid == labels[keys.MACHINE_UID]:
            is_warning = event.type == "Warning"
            self._events.record(machine, event.reason, event.message, warning=is_warning)
