"""Makes the runtime match the Machines that are bound to the pool."""

import contextlib
import random
import time
from collections.abc import Sequence

import prometheus_client as prometheus
import structlog

from iri import keys
from iri.base.controller import Controller, Stale
from iri.base.tasks import together
from iri.service import NotFound, Refused, RuntimeService
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api.compute import AGENT_FINALIZER, POOL_FIELD, Machine, MachineClass, MachineStatus
from poollet.api.meta import Key, timestamp
from poollet.kube.client import Kube, Scope
from poollet.kube.events import Recorder
from poollet.kube.informer import Change, watching
from poollet.kube.waits import Waits
from poollet.kube.writes import set_finalizer, write_status
from poollet.machine import scope
from poollet.machine.claims import Claims, object_uid
from poollet.machine.creation import create_vm, find_class, require_no_earlier_vm
from poollet.machine.diff import Call, MetadataCall, diff
from poollet.machine.inputs import device_needs, gather
from poollet.machine.problems import (
    Problem,
    call_problems,
    is_news,
    refusal_problem,
    rewound,
    waits,
)
from poollet.machine.resolve import Desired, resolve
from poollet.machine.status import deleting_status, status_of
from poollet.machine.vanished import KIND_DELETED, KIND_IS_GOING, Vanished, is_kind_going
from poollet.options import AgentOptions
from poollet.runtime_watch import Poller, follow_changes

log = structlog.get_logger()

TIME_TO_RUNNING = prometheus.Histogram(
    "poollet_time_to_running_seconds",
    "From first seeing a new Machine to reporting it Running.",
    buckets=(0.5, 1, 2, 5, 15, 60, 300),
)

_EVERYTHING = Key("", "")
_RESYNC = 600


class MachineReconciler:
    """Creates, changes and deletes the VM of each Machine in the pool, and writes its status."""

    def __init__(self, kube: Kube, runtime: RuntimeService, options: AgentOptions) -> None:
        self._kube = kube
        self._runtime = runtime
        self._options = options
        self.controller = Controller("machine", self._reconcile, options.max_concurrent_reconciles)
        self._claims = Claims(kube, options.pool_name, self.controller.enqueue)
        self._waits = Waits(kube, self.controller.enqueue)
        self._vanished = Vanished(kube, runtime, self._claims)
        self._events = Recorder(kube, options.pool_name)
        self._poller = Poller(runtime, options.relist_period)
        self._waiting_for_room: set[Key] = set()
        self._first_seen: dict[Key, float] = {}
        self._runtime_name = ""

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
                await self._converge(machine, own, urged=urged, fresh=machine is not cached)
                return None
            await self._finalize(machine, own)
        self._waits.set(key, ())
        self._waiting_for_room.discard(key)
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
        return await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=True)

    async def _converge(
        self, machine: Machine, vms: Sequence[iri.Machine], *, urged: bool, fresh: bool
    ) -> None:
        """A `fresh` Machine is the API's own answer to a write of a moment ago."""
        vm = vms[0] if vms else None
        inputs = await gather(self._kube, machine, self._claims.cached, with_ignition=not vm)
        await self._claims.acquire(machine, inputs)
        desired = resolve(machine, inputs, vm, self._options)
        needs = [unknown.until for unknown in desired.unknowns if unknown.until]
        watched = {(type(each), each.key) for each in self._claims.held_by(machine)}
        self._waits.set(machine.key, (need for need in needs if need not in watched))
        problems = waits(machine, desired)

        if not vm:
            vm, refusals = await self._create(machine, desired, fresh=fresh)
            problems = refusals + problems
        elif len(vms) > 1:
            ids = " and ".join(each.metadata.id for each in vms)
            message = f"{machine.name} has more than one VM, {ids}: none is changed, delete one"
            problems.insert(0, Problem(keys.READY, "DuplicateVM", message))
        elif not vm.metadata.deleted_at:
            calls = diff(desired, vm)
            if not urged and (from_the_past := rewound(machine, vm, calls)):
                problems.insert(0, from_the_past)
            else:
                problems += await self._send(machine, vm, calls)
                if await self._vouch(machine, vm) or calls:
                    vm = await self._reread(vm)

        if vm:
            if vm.status.observed_generation < vm.metadata.generation:
                return  # the runtime tells when it has caught up
            await self._claims.report_handles(machine, vm)
            self._runtime_name = self._runtime_name or (await self._runtime.version()).runtime_name
        status = status_of(machine, desired, vm, self._runtime_name, problems, timestamp())
        await self._report(machine, status, problems)
        await self._release_unlisted(machine, [vm, *vms[1:]] if vm else [])

    async def _create(
        self, machine: Machine, desired: Desired, *, fresh: bool
    ) -> tuple[iri.Machine | None, list[Problem]]:
        """A VM is made only once all that it needs is known."""
        self._waiting_for_room.add(machine.key)  # first, as room may come while we ask
        vm = None
        try:
            require_no_earlier_vm(machine)
            class_name = await find_class(self._runtime, machine, self._classes.objects)
            if not desired.unknowns:
                if not fresh:
                    await self._confirm(machine)
                vm = await create_vm(self._runtime, machine, class_name, desired)
                self._poller.hurry()
        except Refused as refusal:
            return None, [refusal_problem(machine, refusal)]
        self._waiting_for_room.discard(machine.key)
        return vm, []

    async def _send(
        self, machine: Machine, vm: iri.Machine, calls: Sequence[Call]
    ) -> list[Problem]:
        """A call that is refused holds up no other."""
        if any(call.takes_away for call in calls):
            await self._confirm(machine)
        problems = []
        for call in calls:
            try:
                await call.send(self._runtime, vm.metadata.id)
            except Refused as refusal:
                problems += call_problems(machine, call, refusal)
            else:
                self._poller.hurry()
                if not isinstance(call, MetadataCall):
                    log.info(str(call))
        return problems

    async def _vouch(self, machine: Machine, vm: iri.Machine) -> bool:
        """Lets a held VM start again, once its Machine and all its claims are confirmed."""
        if scope.hold_reason(vm) not in (keys.ORPHANED, keys.UNCONFIRMED):
            return False
        ours = {each.uid for each in self._claims.held_by(machine)}
        remote = (volume for volume in vm.spec.volumes if volume.HasField("connection"))
        if not all(object_uid(volume) in ours for volume in remote):
            return False
        await self._confirm(machine)
        await self._runtime.vouch(vm.metadata.id, orphan=False)
        return True

    async def _finalize(self, machine: Machine, vms: Sequence[iri.Machine]) -> None:
        if doomed := [vm for vm in vms if not vm.metadata.deleted_at]:
            await self._confirm(machine)
            if await is_kind_going(self._kube):
                problem = Problem(keys.READY, KIND_DELETED, KIND_IS_GOING)
                status = deleting_status(machine, machine.status.state, problem, timestamp())
                await self._report(machine, status, [problem])
                return
            log.info("deleting the VM")
            for vm in doomed:
                with contextlib.suppress(NotFound):
                    await self._runtime.delete_machine(vm.metadata.id)
            self._poller.hurry()
        if vms:
            said = "; ".join(c.message for vm in vms for c in vm.status.machine_conditions)
            progress = Problem(keys.READY, "Terminating", said or "the guest is shutting down")
            status = deleting_status(machine, "Terminating", progress, timestamp())
            await write_status(self._kube, machine, status)
            return
        await self._claims.release(self._claims.held_by(machine), [])
        await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=False)

    async def _release_unlisted(self, machine: Machine, vms: Sequence[iri.Machine]) -> None:
        listed = set(device_needs(machine))
        unlisted = [c for c in self._claims.held_by(machine) if (type(c), c.key) not in listed]
        await self._claims.release(unlisted, vms)

    async def _confirm(self, machine: Machine) -> None:
        """Before anything that can't be undone, ask the API itself: a cache may be behind."""
        live = await self._kube.get(Machine, machine.key)
        if not live or (live.uid, live.spec, live.deleting) != (
            machine.uid,
            machine.spec,
            machine.deleting,
        ):
            raise Stale("the Machine has changed")

    async def _reread(self, vm: iri.Machine) -> iri.Machine:
        for found in await self._runtime.list_machines(vm.metadata.id):
            return found
        raise Stale("the VM is gone")

    async def _report(
        self, machine: Machine, status: MachineStatus, problems: Sequence[Problem]
    ) -> None:
        await write_status(self._kube, machine, status)
        if status.state == "Running" and (since := self._first_seen.pop(machine.key, None)):
            TIME_TO_RUNNING.observe(time.monotonic() - since)
        for problem in problems:
            if is_news(problem, machine.status):
                log.warning(problem.message)
                self._events.record(machine, problem.reason, problem.message, warning=True)

    def _machine_changed(self, change: Change[Machine]) -> None:
        if change.what == "deleted":
            self._vanished.saw_deletion(change.subject)
        machine = change.subject
        if change.what != "present" or machine.spec.power == "Off":
            self._first_seen.pop(machine.key, None)
        elif not change.before and not machine.status.machine_id:
            self._first_seen[machine.key] = time.monotonic()
        self.controller.enqueue(machine.key)

    def _room_changed(self, _: object = None) -> None:
        for key in self._waiting_for_room:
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
                self._runtime_name = ""
                self.controller.enqueue(_EVERYTHING)
