"""One step in a Machine's life: its VM is made, changed or deleted, and the result reported."""

import contextlib
from collections.abc import Callable, Mapping, Sequence

import structlog

from iri import keys
from iri.base.controller import Stale
from iri.service import NotFound, Refused, RuntimeService
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api.compute import AGENT_FINALIZER, Machine, MachineClass
from poollet.api.meta import Key, Need, Object, timestamp
from poollet.kube.client import Kube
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
    refusal_problem,
    rewound,
    waits,
    without_effect,
)
from poollet.machine.reporter import Reporter
from poollet.machine.resolve import Desired, resolve
from poollet.machine.status import deleting_status, status_of
from poollet.machine.vanished import KIND_DELETED, KIND_IS_GOING, is_kind_going
from poollet.options import AgentOptions

log = structlog.get_logger()


class Life:
    """`called` is told of each call that changes the runtime."""

    def __init__(
        self,
        kube: Kube,
        runtime: RuntimeService,
        options: AgentOptions,
        *,
        claims: Claims,
        waits: Waits[Key],
        reporter: Reporter,
        classes: Callable[[], Mapping[Key, MachineClass]],
        called: Callable[[], None],
    ) -> None:
        self._kube = kube
        self._runtime = runtime
        self._options = options
        self._claims = claims
        self._waits = waits
        self._reporter = reporter
        self._classes = classes
        self._called = called
        self._told_left_alone: dict[Key, str] = {}
        self.waiting_for_room: set[Key] = set()
        self.runtime_name = ""

    async def converge(
        self, machine: Machine, vms: Sequence[iri.Machine], *, urged: bool, fresh: bool
    ) -> None:
        """A `fresh` Machine is the API's own answer to a write of a moment ago."""
        vm = vms[0] if vms else None
        inputs = await gather(machine, self._get, with_ignition=not vm)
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
            problems += without_effect(machine, vm)
            await self._claims.report_handles(machine, vm)
            self.runtime_name = self.runtime_name or (await self._runtime.version()).runtime_name
        status = status_of(machine, desired, vm, self.runtime_name, problems, timestamp())
        await self._reporter.report(machine, status, problems)
        await self._release_unlisted(machine, [vm, *vms[1:]] if vm else [])

    async def _get(self, need: Need) -> Object | None:
        return self._claims.cached(need) or await self._waits.get(need)

    async def _create(
        self, machine: Machine, desired: Desired, *, fresh: bool
    ) -> tuple[iri.Machine | None, list[Problem]]:
        """A VM is made only once all that it needs is known."""
        self.waiting_for_room.add(machine.key)  # first, as room may come while we ask
        vm = None
        try:
            require_no_earlier_vm(machine)
            class_name = await find_class(self._runtime, machine, self._classes())
            if not desired.unknowns:
                if not fresh:
                    await self._confirm(machine)
                vm = await create_vm(self._runtime, machine, class_name, desired)
                self._called()
        except Refused as refusal:
            return None, [refusal_problem(machine, refusal)]
        self.waiting_for_room.discard(machine.key)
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
                self._called()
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

    async def finalize(self, machine: Machine, vms: Sequence[iri.Machine]) -> None:
        if doomed := [vm for vm in vms if not vm.metadata.deleted_at]:
            await self._confirm(machine)
            if await is_kind_going(self._kube):
                problem = Problem(keys.READY, KIND_DELETED, KIND_IS_GOING)
                status = deleting_status(machine, machine.status.state, problem, timestamp())
                await self._reporter.report(machine, status, [problem])
                return
            log.info("deleting the VM")
            for vm in doomed:
                with contextlib.suppress(NotFound):
                    await self._runtime.delete_machine(vm.metadata.id)
            self._called()
        if vms:
            said = "; ".join(c.message for vm in vms for c in vm.status.machine_conditions)
            progress = Problem(keys.READY, "Terminating", said or "the guest is shutting down")
            status = deleting_status(machine, "Terminating", progress, timestamp())
            await write_status(self._kube, machine, status)
            return
        await self._claims.release(self._claims.held_by(machine), [])
        await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=False)

    def leave_alone(self, machine: Machine) -> None:
        """For a Machine that we once followed. It must not seem that we still do."""
        why = scope.why_not_handled(machine, self._options)
        message = f"{machine.name} is no longer followed, nor can it be deleted: {why}"
        # By an event, since its status may be another's to write.
        if self._told_left_alone.get(machine.key) != message:
            self._told_left_alone[machine.key] = message
            self._reporter.warn(machine, Problem(keys.READY, "NotFollowed", message))

    def forget(self, key: Key) -> None:
        self._told_left_alone.pop(key, None)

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
