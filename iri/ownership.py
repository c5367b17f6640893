"""Asking any runtime who may run a VM."""

from iri import keys
from iri.service import NotFound, RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Ownership

# A runtime that has `Vouch` but no `GetOwnership` tells these by the reason of a condition.
_BY_REASON = {"Orphaned": Ownership.ORPHANED, "Unconfirmed": Ownership.UNCONFIRMED}


async def ownership_of(runtime: RuntimeService, vm: iri.Machine) -> Ownership:
    try:
        return await runtime.get_ownership(vm.metadata.id)
    except Unsupported:
        reasons = {each.type: each.reason for each in vm.status.machine_conditions}
        return Ownership(state=_BY_REASON.get(reasons.get(keys.READY, ""), Ownership.CONFIRMED))


def may_be_held(vm: iri.Machine) -> bool:
    """A VM that is held from starting has a condition, so no call is needed for one without."""
    return bool(vm.status.machine_conditions)


async def is_orphan(runtime: RuntimeService, vm: iri.Machine) -> bool:
    if not may_be_held(vm):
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
