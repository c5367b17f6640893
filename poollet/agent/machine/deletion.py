"""The end of a Machine: its VM goes first, then its claims, and last our finalizer."""

from collections.abc import Sequence

from iri import keys
from iri.service import Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.claims import Claims
from poollet.agent.machine.confirmation import confirm_unchanged
from poollet.agent.machine.reporting.problems import Problem
from poollet.agent.machine.reporting.reporter import Reporter
from poollet.agent.machine.reporting.status import status_with
from poollet.agent.machine.vm_calls import VmCalls
from poollet.api.compute import AGENT_FINALIZER, Machine
from poollet.api.meta import timestamp
from poollet.api.operations.evictions import FLEET_FINALIZER, LEAVES_DISKS
from poollet.api.reasons import MachineReason
from poollet.kube.client import Kube
from poollet.kube.kinds import is_kind_going
from poollet.kube.writes import set_finalizer, write_status

KIND_IS_GOING = (
    "the Machine CRD is being deleted, which is not taken as a request to delete guests: "
    "the VM and its disks stay, for `poollet undelete`"
)


class Deletion:
    """Takes the next step of a Machine's deletion."""

    def __init__(self, kube: Kube, calls: VmCalls, claims: Claims, reporter: Reporter) -> None:
        self._kube = kube
        self._calls = calls
        self._claims = claims
        self._reporter = reporter

    async def advance(self, machine: Machine, vms: Sequence[iri.Machine]) -> None:
        """Takes the next step. The runtime tells when the VM is gone, which brings the last."""
        if not vms:
            if (
                FLEET_FINALIZER in machine.metadata.finalizers
                and keys.INHERITS_DISKS in machine.metadata.annotations
            ):
                return  # its group has yet to decide on the disks
            await self._calls.discard_inheritance(machine)
            await self._claims.release(self._claims.held_by(machine), [])
            await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=False)
            return
        if not_yet_deleted := [vm for vm in vms if not vm.metadata.deleted_at]:
            await confirm_unchanged(self._kube, machine)
            if await is_kind_going(self._kube, Machine):
                await self._calls.spare(machine, not_yet_deleted)
                await set_finalizer(self._kube, machine, AGENT_FINALIZER, held=False)
                return
            try:
                await self._calls.delete(machine, not_yet_deleted)
            except Unsupported as error:
                why = f"{machine.name} stays, as {error}. Without {LEAVES_DISKS}, they go with it"
                await self._report_spared(machine, why)
                return
        await self._report_terminating(machine, vms)

    async def _report_spared(self, machine: Machine, why: str) -> None:
        problem = Problem(keys.READY, MachineReason.REFUSED, why)
        status = status_with(machine, machine.status.state, problem, timestamp())
        await self._reporter.report(machine, status, [problem])

    async def _report_terminating(self, machine: Machine, vms: Sequence[iri.Machine]) -> None:
        reported = [each.message for vm in vms for each in vm.status.machine_conditions]
        message = "; ".join(reported) or "the guest is shutting down"
        progress = Problem(keys.READY, MachineReason.TERMINATING, message)
        status = status_with(machine, "Terminating", progress, timestamp())
        await write_status(self._kube, machine, status)
