"""Asking any runtime who may run a VM."""

from iri.service import NotFound, RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Ownership, Update


async def ownership_of(runtime: RuntimeService, vm: iri.Machine) -> Ownership:
    try:
        return (await runtime.get_details(vm.metadata.id)).ownership
    except Unsupported:
        return Ownership(state=Ownership.CONFIRMED)


async def mark_as_orphan(runtime: RuntimeService, vm_id: str) -> None:
    await runtime.update_vm(vm_id, Update(ownership=Ownership(state=Ownership.ORPHANED)))


async def is_orphan(runtime: RuntimeService, vm: iri.Machine) -> bool:
    if not vm.status.machine_conditions:  # an orphan has one
        return False
    ownership = await ownership_of(runtime, vm)
    return ownership.state == Ownership.ORPHANED


async def is_moving(runtime: RuntimeService, vm: iri.Machine) -> bool:
    """Whether a migration decides what becomes of the VM."""
    try:
        ownership = await ownership_of(runtime, vm)
    except NotFound:
        return True  # it has just left
    return ownership.state == Ownership.MOVING
