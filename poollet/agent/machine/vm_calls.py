"""Makes the calls that create, change and delete a Machine's VM."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import structlog

from iri import keys
from iri.ownership import is_moving
from iri.service import NotFound, Refused, RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.calls import Call, DeviceCall
from poollet.agent.machine.claims import Claims
from poollet.agent.machine.confirmation import Confirmation, confirm_unchanged
from poollet.agent.machine.creation import create_vm, find_class, require_no_earlier_vm
from poollet.agent.machine.desired.diff import diff
from poollet.agent.machine.desired.manifests import complete_manifest
from poollet.agent.machine.desired.resolve import Desired
from poollet.agent.machine.hardware import details_of, plan_hardware
from poollet.agent.machine.hooks import plan_hook
from poollet.agent.machine.reporting.problems import (
    Problem,
    duplicates,
    refused_call,
    refused_creation,
)
from poollet.agent.machine.watches import Watches
from poollet.api.compute import Machine
from poollet.api.operations.evictions import LEAVES_DISKS
from poollet.api.trash import SKIP_TRASH
from poollet.base.errors import Stale
from poollet.kube.client import Kube

log = structlog.get_logger()

# An annotation of a VM whose Machine was deleted with its CRD.
OUTLIVES_MACHINE = "poollet.dev/outlives-machine"


@dataclass(frozen=True)
class Outcome:
    """The VM after the calls, and what stood in their way."""

    vm: iri.Machine | None
    obstacles: Sequence[Problem] = ()  # these kept all calls from being made
    refused_calls: Sequence[Problem] = ()
    of_leaving: Sequence[Problem] = ()
    details: extension.Details | None = None
    has_plain_runtime: bool = False  # one that was asked for details, and has none
    notes: Mapping[str, str | None] = field(default_factory=dict)  # annotations for the Machine

    @property
    def is_under_way(self) -> bool:
        """Whether the runtime has yet to act on what it was last told."""
        if not self.vm:
            return False
        return self.vm.status.observed_generation < self.vm.metadata.generation


class VmCalls:
    """The agent's calls to the runtime for one Machine, with their checks."""

    def __init__(
        self, kube: Kube, runtime: RuntimeService, claims: Claims, watches: Watches
    ) -> None:
        self._kube = kube
        self._runtime = runtime
        self._watches = watches
        self._confirmation = Confirmation(kube, runtime, claims)

    async def create(self, machine: Machine, desired: Desired, *, may_be_stale: bool) -> Outcome:
        """Makes the VM, once all that it needs is known."""
        self._watches.wait_for_capacity(machine.key)  # first, as capacity may come while we ask
        vm = None
        try:
            require_no_earlier_vm(machine)
            runtime_class = await find_class(self._runtime, machine, self._watches.classes)
            if not desired.unknowns:
                if may_be_stale:
                    await confirm_unchanged(self._kube, machine)
                vm = await create_vm(self._runtime, machine, runtime_class, desired)
                self._watches.expect_changes()
        except Refused as refusal:
            return Outcome(None, obstacles=[refused_creation(machine, refusal)])
        self._watches.stop_waiting_for_capacity(machine.key)
        return Outcome(vm)

    async def update(
        self,
        machine: Machine,
        desired: Desired,
        vms: Sequence[iri.Machine],
        *,
        even_if_stale: bool,
    ) -> Outcome:
        """Sends the difference between the VM and what is desired."""
        vm = vms[0]
        if len(vms) > 1:
            return Outcome(vm, obstacles=[duplicates(machine, vms)])
        if vm.metadata.deleted_at:
            return Outcome(vm)

        details = await details_of(self._runtime, vm)
        if details and details.migration_stage:
            return Outcome(vm, details=details)
        classes = self._watches.classes
        hardware = await plan_hardware(self._runtime, machine, desired, vm, details, classes)
        hook = plan_hook(machine, details)
        calls = [*hardware.calls, *diff(desired, vm), *hook.calls]
        ownership = self._confirmation.ownership(vm, details)
        if not even_if_stale:
            stale_spec = await self._confirmation.hold_if_stale(machine, vm, ownership, calls)
            if stale_spec:
                return Outcome(vm, obstacles=[stale_spec], details=details)
        if hardware.calls or hardware.problems:
            self._watches.wait_for_capacity(machine.key)  # first, as capacity may come while we ask
        refused = [*hardware.problems, *await self._send(machine, vm, calls)]
        if not any(problem.condition == keys.HARDWARE_APPLIED for problem in refused):
            self._watches.stop_waiting_for_capacity(machine.key)
        has_confirmed = await self._confirmation.confirm_if_needed(machine, vm, ownership)
        if calls or has_confirmed:
            vm = await self._reread(vm)
        if hardware.calls:
            details = await details_of(self._runtime, vm)
        return Outcome(
            vm,
            refused_calls=refused,
            details=details,
            has_plain_runtime=not details,
            notes=hook.notes,
            of_leaving=hook.problems,
        )

    async def delete(self, machine: Machine, vms: Sequence[iri.Machine]) -> None:
        log.info("deleting the VM")
        for vm in vms:
            if await is_moving(self._runtime, vm):
                continue  # the controller cancels that, and the runtime then tells
            await delete_vm(self._kube, self._runtime, machine, vm)
        self._watches.expect_changes()

    async def discard_inheritance(self, machine: Machine) -> None:
        """The disks that a deleted Machine was to get, and is not to pass on."""
        key = machine.metadata.annotations.get(keys.INHERITS_DISKS)
        if key and LEAVES_DISKS not in machine.metadata.annotations:
            await confirm_unchanged(self._kube, machine)
            with contextlib.suppress(Unsupported):
                await self._runtime.discard_retained_disks(str(machine.key), key)

    async def spare(self, machine: Machine, vms: Sequence[iri.Machine]) -> None:
        for vm in vms:
            await complete_manifest(self._kube, self._runtime, machine, vm)
            await mark_as_outliving(self._runtime, vm)

    async def _send(
        self, machine: Machine, vm: iri.Machine, calls: Sequence[Call]
    ) -> list[Problem]:
        """A call that is refused holds up no other."""
        if any(call.takes_away for call in calls):
            await confirm_unchanged(self._kube, machine)
        problems = []
        for call in calls:
            try:
                await call.send(self._runtime, vm.metadata.id)
            except Refused as refusal:
                if problem := refused_call(machine, call, refusal):
                    problems.append(problem)
            else:
                self._watches.expect_changes()
                if call.verb != "update" or isinstance(call, DeviceCall):
                    log.info(str(call))
        return problems

    async def _reread(self, vm: iri.Machine) -> iri.Machine:
        found = await self._runtime.list_machines(vm.metadata.id)
        if not found:
            raise Stale("the VM is gone")
        return found[0]


async def mark_as_outliving(runtime: RuntimeService, vm: iri.Machine) -> None:
    """It then stays when its Machine goes."""
    if OUTLIVES_MACHINE not in vm.metadata.annotations:
        annotations = {**vm.metadata.annotations, OUTLIVES_MACHINE: "true"}
        await runtime.update_machine_annotations(vm.metadata.id, annotations)


async def delete_vm(kube: Kube, runtime: RuntimeService, machine: Machine, vm: iri.Machine) -> None:
    """Raises `Unsupported` if the Machine's disks are to outlive it, and can't."""
    with contextlib.suppress(NotFound):
        if key := machine.metadata.annotations.get(LEAVES_DISKS):
            await runtime.purge_vm(vm.metadata.id, key)
            return
        if machine.metadata.annotations.get(SKIP_TRASH) == "true":
            with contextlib.suppress(Unsupported):
                await runtime.purge_vm(vm.metadata.id)
                return
        await complete_manifest(kube, runtime, machine, vm)
        await runtime.delete_machine(vm.metadata.id)
