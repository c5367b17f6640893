"""Hears of changes to the pool's Machines and their VMs, and takes each Machine in its turn."""

import contextlib
import random

from msgspec.structs import replace

from iri import keys
from iri.base.controller import Controller
from iri.base.tasks import together
from iri.service import RuntimeService
from iri.v1alpha1 import extension_pb2 as extension
from poollet.api.compute import AGENT_FINALIZER, POOL_FIELD, POOL_NOT_FOUND, Machine, MachineClass
from poollet.api.meta import Key
from poollet.kube.client import Kube, Scope
from poollet.kube.events import Recorder
from poollet.kube.informer import Change, watching
from poollet.kube.waits import Waits
from poollet.kube.writes import set_finalizer, write_status
from poollet.machine import scope
from poollet.machine.claims import Claims
from poollet.machine.life import Life
from poollet.machine.reporter import Reporter
from poollet.machine.vanished import Vanished
from poollet.options import AgentOptions
from poollet.runtime_watch import Poller, follow_changes

_EVERYTHING = Key("", "")
_RESYNC = 600


class MachineReconciler:
    """Creates, changes and deletes the VM of each Machine in the pool, and writes its status."""

    def __init__(self, kube: Kube, runtime: RuntimeService, options: AgentOptions) -> None:
        self._kube = kube
        self._runtime = runtime
        self._options = options
        self.controller = Controller(
            "machine", self._reconcile, options.max_concurrent_reconciles, lambda key: key.namespace
        )
        self._claims = Claims(kube, options.pool_name, self.controller.enqueue)
        self._waits = Waits(kube, self.controller.enqueue)
        self._vanished = Vanished(kube, runtime, self._claims, options.pool_name)
        self._events = Recorder(kube, options.pool_name)
        self._poller = Poller(runtime, options.relist_period)
        self._reporter = Reporter(kube, self._events)
        self._life = Life(
            kube,
            runtime,
            options,
            claims=self._claims,
            waits=self._waits,
            reporter=self._reporter,
            classes=lambda: self._classes.objects,
            called=self._poller.hurry,
        )

    async def run(self) -> None:
        """Runs until it is cancelled."""
        bound_here = Scope(fields=f"{POOL_FIELD}={self._options.pool_name}")
        async with (
            watching(self._kube, Machine, self._machine_changed, bound_here) as self._machines,
            watching(self._kube, MachineClass, self._room_changed) as self._classes,
            self._claims.watching(),
        ):
            with contextlib.closing(self._waits):
                await together(self.controller.run(), self._events.run(), self._follow_runtime())

    async def _reconcile(self, key: Key) -> float | None:
        if key == _EVERYTHING:
            return await self._queue_everything()
        machine = self._machines.get(key)
        vms = await self._runtime.list_machines(labels=scope.name_labels(key))
        await self._vanished.settle(key, machine, vms)
        if machine and scope.is_handled(machine, self._options):
            own = scope.vms_of(machine, vms)
            if not machine.deleting:
                urged = scope.RECONCILE_REQUEST in machine.metadata.annotations
                cached, machine = machine, await self._hold(machine)
                own = own or await self._vanished.adopt_offered(machine)
                await self._life.converge(machine, own, urged=urged, fresh=machine is not cached)
                return None
            await self._life.finalize(machine, own)
        elif machine and AGENT_FINALIZER in machine.metadata.finalizers:
            self._life.leave_alone(machine)
        self._waits.set(key, ())
        self._life.waiting_for_room.discard(key)
        return None

    async def _queue_everything(self) -> float:
        """The safety net. It also finds orphans, and new keys in Secrets, which are not watched."""
        with_vm = (scope.key_in(vm.metadata.labels) for vm in await self._runtime.list_machines())
        for key in (*self._machines.objects, *filter(None, with_vm)):
            self.controller.enqueue(key)
        return _RESYNC * random.uniform(0.5, 1)

    async def _hold(self, machine: Machine) -> Machine:
        if scope.RECONCILE_REQUEST in machine.metadata.annotations:
            granted = {"metadata": {"annotations": {scope.RECONCILE_REQUEST: None}}}
            machine = await self._kube.patch(machine, granted)
        machine = await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=True)
        # While it says so, its pool can still be changed. That must end before it gets a VM.
        others = [each for each in machine.status.conditions if each.reason != POOL_NOT_FOUND]
        return await write_status(self._kube, machine, replace(machine.status, conditions=others))

    def _machine_changed(self, change: Change[Machine]) -> None:
        if change.what == "deleted":
            self._vanished.saw_deletion(change.subject)
        if change.what != "present" or scope.is_handled(change.subject, self._options):
            self._life.forget(change.subject.key)
        self._reporter.saw(change)
        self.controller.enqueue(change.subject.key)

    def _room_changed(self, _: object = None) -> None:
        for key in self._life.waiting_for_room:
            self.controller.enqueue(key)

    async def _follow_runtime(self) -> None:
        async for change in follow_changes(self._runtime):
            self._runtime_changed(change)
        self.controller.enqueue(_EVERYTHING)
        async for change in self._poller.changes():
            self._runtime_changed(change)

    def _runtime_changed(self, change: extension.Change) -> None:
        match change.WhichOneof("subject"):
            case "machine":
                if key := scope.key_in(change.machine.labels):
                    self.controller.enqueue(key)
                if heir := change.machine.labels.get(keys.OFFERED_TO):
                    self.controller.enqueue(Key(*heir.partition("/")[::2]))
            case "event":
                event = change.event.spec
                labels = event.involved_object_meta.labels
                machine = self._machines.get(scope.key_in(labels) or Key("", ""))
                if machine and machine.uid == labels[keys.MACHINE_UID]:
                    warning = event.type == "Warning"
                    self._events.record(machine, event.reason, event.message, warning=warning)
            case "capacity":
                self._room_changed()
            case _:
                self._life.runtime_name = ""
                self.controller.enqueue(_EVERYTHING)
