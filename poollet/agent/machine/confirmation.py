"""Makes sure that a Machine may be followed, and tells the runtime that its VM may run."""

from collections.abc import Sequence

from iri.service import RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Details, Ownership, Update
from poollet.agent.machine.calls import Call
from poollet.agent.machine.claims import Claims, object_uid
from poollet.agent.machine.reporting.problems import Problem, stale_spec
from poollet.api.compute import Machine
from poollet.base.errors import Stale
from poollet.kube.client import Kube


async def confirm_unchanged(kube: Kube, machine: Machine) -> None:
    """Asks the API itself, before anything that can't be undone: a cache may be behind."""
    live = await kube.get(Machine, machine.key)
    if not live or live.uid != machine.uid:
        raise Stale("the Machine is gone")
    if live.spec != machine.spec or live.deleting != machine.deleting:
        raise Stale("the Machine has changed")
    if live.is_being_handed_away:
        raise Stale("the Machine goes to another pool")


class Confirmation:
    """Decides, by the API's own state, whether this host owns a VM."""

    def __init__(self, kube: Kube, runtime: RuntimeService, claims: Claims) -> None:
        self._kube = kube
        self._runtime = runtime
        self._claims = claims
        self._stale_spec: dict[str, Ownership] = {}  # by VM, if the runtime can't keep that

    def ownership(self, vm: iri.Machine, details: Details | None) -> Ownership:
        return details.ownership if details else self._stale_spec.get(vm.metadata.id, Ownership())

    async def hold_if_stale(
        self, machine: Machine, vm: iri.Machine, ownership: Ownership, calls: Sequence[Call]
    ) -> Problem | None:
        """Gives why the calls must not be made, if the Machine comes from a backup."""
        problem = stale_spec(machine, vm, ownership, calls)
        generation = machine.metadata.generation
        if problem and ownership.machine_generation != generation:
            marked = Ownership(state=Ownership.STALE_SPEC, machine_generation=generation)
            try:
                await self._runtime.update_vm(vm.metadata.id, Update(ownership=marked))
            except Unsupported:
                self._stale_spec[vm.metadata.id] = marked
        return problem

    async def confirm_if_needed(
        self, machine: Machine, vm: iri.Machine, ownership: Ownership
    ) -> bool:
        """Lets a held VM start again, once its Machine and all its claims are confirmed."""
        if self._stale_spec.pop(vm.metadata.id, None) or ownership.state == Ownership.CONFIRMED:
            return False
        claimed = {each.uid for each in self._claims.held_by(machine)}
        remote = [volume for volume in vm.spec.volumes if volume.HasField("connection")]
        if not all(object_uid(volume) in claimed for volume in remote):
            return False
        await confirm_unchanged(self._kube, machine)
        confirmed = Ownership(state=Ownership.CONFIRMED)
        await self._runtime.update_vm(vm.metadata.id, Update(ownership=confirmed))
        return True
