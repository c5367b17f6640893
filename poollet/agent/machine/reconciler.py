"""A Machine's path through the agent, from top to bottom."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from iri.migrations import CHANGING_HANDS
from iri.service import RuntimeService
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine import matching
from poollet.agent.machine.claims import Claims
from poollet.agent.machine.deletion import Deletion
from poollet.agent.machine.desired.inputs import Inputs, add_indirect, gather_direct
from poollet.agent.machine.desired.manifests import Manifests
from poollet.agent.machine.desired.profile import profile_need
from poollet.agent.machine.desired.recent_networks import RecentNetworks
from poollet.agent.machine.desired.resolve import Desired, resolve
from poollet.agent.machine.desired.restarts import open_request
from poollet.agent.machine.hardware import end_of_log, notes_for
from poollet.agent.machine.reporting.problems import (
    nic_problems,
    not_followed,
    unread_settings,
    waits,
    without_effect,
)
from poollet.agent.machine.reporting.reporter import Reporter
from poollet.agent.machine.reporting.status import moving_status, status_of
from poollet.agent.machine.vanished import Vanished
from poollet.agent.machine.vm_calls import Outcome, VmCalls
from poollet.agent.machine.watches import EVERYTHING, Watches
from poollet.agent.tenants import Tenants
from poollet.api.compute import AGENT_FINALIZER, RESTARTED, Machine
from poollet.api.meta import Key, timestamp
from poollet.api.operations.evictions import FLEET_FINALIZER
from poollet.api.reasons import MachineReason
from poollet.api.snapshots import BOOT_LOG
from poollet.api.trash import UNDELETES
from poollet.base.tasks import several_at_once, together
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube
from poollet.kube.events import Recorder
from poollet.kube.writes import set_finalizer, write_status
from poollet.options import AgentOptions


class MachineReconciler:
    """Creates, changes and deletes the VM of each Machine in the pool, and writes its status."""

    def __init__(self, kube: Kube, runtime: RuntimeService, options: AgentOptions) -> None:
        self._kube = kube
        self._runtime = runtime
        self._options = options
        self.queue = WorkQueue(
            "machine", self._reconcile, options.max_concurrent_reconciles, lambda key: key.namespace
        )
        wake = self.queue.enqueue
        self._events = Recorder(kube, options.pool_name)
        self._claims = Claims(kube, options.pool_name, wake)
        self._watches = Watches(kube, runtime, options, self._claims, self._events, wake)
        self._networks = RecentNetworks()
        self.reporter = Reporter(kube, self._events)
        self._calls = VmCalls(kube, runtime, self._claims, self._watches)
        self._deletion = Deletion(kube, self._calls, self._claims, self.reporter)
        self._manifests = Manifests(kube, runtime)
        self._vanished = Vanished(kube, runtime, self._claims, options.pool_name)
        self._tenants = Tenants(kube, runtime)

    async def run(self) -> None:
        """Runs until it is cancelled."""
        async with self._watches.watching_the_api([self._vanished.saw, self.reporter.saw]):
            await together(
                self.queue.run(),
                self._events.run(),
                self._watches.watch_the_runtime(),
                self._tenants.run(),
            )

    async def _reconcile(self, key: Key) -> float | None:
        if key == EVERYTHING:
            return await self._watches.wake_all()
        machine = self._watches.machine(key)
        vms_of_that_name = await self._runtime.list_machines(labels=matching.name_labels(key))
        await self._vanished.settle(key, machine, vms_of_that_name)

        if not machine:
            self._watches.stop_waiting(key)
            self._manifests.forget(key)
        elif not matching.is_handled(machine, self._options):
            self._watches.stop_waiting(key)
            if AGENT_FINALIZER in machine.metadata.finalizers:  # we once followed it
                self.reporter.warn_once(machine, not_followed(machine, self._options))
        elif machine.is_being_handed_away:
            self._watches.stop_waiting(key)
        elif machine.deleting and not _is_held_by_its_fleet(machine, vms_of_that_name):
            self._watches.stop_waiting(key)
            await self._deletion.advance(machine, matching.vms_of(machine, vms_of_that_name))
        else:
            await self._follow(machine, matching.vms_of(machine, vms_of_that_name))
        return None

    async def _follow(self, cached: Machine, vms: Sequence[iri.Machine]) -> None:
        """Makes the VM what the Machine asks for, as far as that is known, and reports."""
        await self._tenants.tell_runtime()
        machine = await self._take_charge(cached)
        vms = vms or await self._vanished.adopt_offered(machine)

        inputs = await self._gather_and_claim(machine, with_ignition=not vms)
        desired = resolve(machine, inputs, vms[0] if vms else None, self._options)
        followed = filter(None, [profile_need(machine)])
        self._watches.wait_for_objects(machine, [*desired.awaited, *followed])

        if vms:
            is_forced = matching.RECONCILE_REQUEST in cached.metadata.annotations
            outcome = await self._calls.update(machine, desired, vms, even_if_stale=is_forced)
        else:
            if request := open_request(machine):  # the first start serves it
                machine = await self._annotate(machine, {RESTARTED: request})
            # If we have just written to the Machine, we have the API's own answer.
            was_written = machine.metadata.resource_version != cached.metadata.resource_version
            outcome = await self._calls.create(machine, desired, may_be_stale=not was_written)
        if outcome.is_under_way:
            if not desired.unknowns:
                self._networks.keep(machine, inputs)
            return  # the runtime tells when it has caught up

        if outcome.vm and outcome.details and outcome.details.migration_stage:
            if outcome.details.migration_stage not in CHANGING_HANDS:
                await write_status(
                    self._kube, machine, moving_status(machine, outcome.vm, timestamp())
                )
            return
        await self._report(machine, desired, outcome)
        still_there = [outcome.vm, *vms[1:]] if outcome.vm else []
        await self._claims.release_unlisted(machine, still_there)
        if outcome.vm and not (desired.unknowns or outcome.obstacles):
            its_class = self._watches.classes.get(Key("", machine.spec.machine_class_ref.name))
            await self._manifests.keep(machine, outcome.vm, inputs, its_class)

    async def _gather_and_claim(self, machine: Machine, *, with_ignition: bool) -> Inputs:
        get = self._watches.get
        inputs = await gather_direct(machine, get, with_ignition=with_ignition)
        inputs.update(self._networks.of(machine))
        await several_at_once([self._claims.acquire(machine, inputs), add_indirect(inputs, get)])
        return inputs

    async def _take_charge(self, machine: Machine) -> Machine:
        """Adds our finalizer, and clears what was left on the Machine for us."""
        if matching.RECONCILE_REQUEST in machine.metadata.annotations:
            machine = await self._annotate(machine, {matching.RECONCILE_REQUEST: None})
        machine = await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=True)
        # The CRD lets its pool be changed while it says so. That must end before it gets a VM.
        conditions = machine.status.conditions
        others = [each for each in conditions if each.reason != MachineReason.POOL_NOT_FOUND]
        return await write_status(self._kube, machine, replace(machine.status, conditions=others))

    async def _report(self, machine: Machine, desired: Desired, outcome: Outcome) -> None:
        vm = outcome.vm
        details = outcome.details
        awaited = waits(machine, desired, has_vm=bool(vm))
        problems = [*outcome.of_leaving, *outcome.obstacles, *awaited, *outcome.refused_calls]
        problems += nic_problems(machine, desired)
        runtime_name = ""
        if vm:
            problems += without_effect(machine, vm)
            await self._claims.report_handles(machine, vm)
            runtime_name = await self._watches.runtime_name()
        if vm and outcome.has_plain_runtime:
            problems += unread_settings(machine, vm)
        status = status_of(machine, desired, vm, runtime_name, problems, timestamp(), details)
        machine = await self.reporter.report(machine, status, problems)
        # After the status, so that whoever waits for a restart does not read one from before it.
        notes = {**outcome.notes, **(notes_for(machine, details) if details else {})}
        if vm and UNDELETES in machine.metadata.annotations:
            notes[UNDELETES] = None
        if vm and details and machine.metadata.annotations.get(BOOT_LOG) == "":
            notes[BOOT_LOG] = await end_of_log(self._runtime, vm.metadata.id)
        if notes:
            await self._annotate(machine, notes)

    async def _annotate(self, machine: Machine, changes: Mapping[str, str | None]) -> Machine:
        return await self._kube.patch(machine, {"metadata": {"annotations": changes}})


def _is_held_by_its_fleet(machine: Machine, vms_of_that_name: Sequence[iri.Machine]) -> bool:
    """Its guest then runs on, for a hook, until the controller has decided on its disks."""
    is_held = {FLEET_FINALIZER, AGENT_FINALIZER} <= set(machine.metadata.finalizers)
    return is_held and bool(matching.vms_of(machine, vms_of_that_name))
