"""What the runtime reports: the VM's state, its devices, and the reason of each condition."""

import pytest

from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.domain.observed import Observed, State
from poollet.runtime.model.ownership import Hold
from poollet.runtime.reconcile.vm_status import status_of
from poollet.runtime.steps.progress import Attempt
from poollet.runtime.steps.step import Action, Step
from tests.unit.vms import BIGGER, DISK, NIC, aliases, leaving, off, prepared, record, running


def held_up(action, device=None, *, failed):
    return prepared(attempts={Step(action, device): Attempt(0, problem="why", failed=failed)})


# fmt: off
RULES = {
    "a new VM is pending":
        (record(DISK), Observed(), prepared(), None, "PENDING, disk pending"),
    "a running guest has what is live":
        (record(DISK, NIC), running(DISK), prepared(), None, "RUNNING, disk attached, nic pending"),
    "one that is off has what is defined":
        (record(DISK, power_on=False), off(DISK), prepared(), None, "SUSPENDED, disk attached"),
    "a deleted one is terminating while it runs":
        (record(deleted_at=1), running(), prepared(), None, "TERMINATING"),
    "a leaving device shows until it is released":
        (record(leaving(NIC)), running(NIC), prepared(), None, "RUNNING, nic attached"),
    "its successor is pending meanwhile":
        (record(leaving(DISK), BIGGER), running(DISK), prepared(), None, "RUNNING, disk pending"),
    "a step that waits":
        (record(), Observed(), held_up(Action.PREPARE, DISK, failed=False), None,
         "PENDING, VolumesReady Waiting"),
    "a NIC's step that failed":
        (record(), running(), held_up(Action.PLUG, NIC, failed=True), None,
         "RUNNING, NetworkInterfacesReady AttachFailed"),
    "the domain's step that failed":
        (record(), off(), held_up(Action.START, failed=True), None, "PENDING, Ready StartFailed"),
    "a hold shows while it keeps the VM from starting":
        (record(), off(), prepared(), Hold.UNCONFIRMED, "PENDING, Ready Unconfirmed"),
    "and not while it runs":
        (record(), running(), prepared(), Hold.UNCONFIRMED, "RUNNING"),
    "but an orphan always says so":
        (record(), running(), prepared(), Hold.ORPHANED, "RUNNING, Ready Orphaned"),
    "a disk that is larger than asked":
        (record(DISK), running(DISK), prepared(DISK, size=1, present_size=2), None,
         "RUNNING, disk attached, VolumesReady CannotShrink"),
    "a disk that only QEMU knows of":
        (record(DISK), running(DISK, only_in_qemu=aliases([DISK])), prepared(), None,
         "RUNNING, disk attached, Ready LostTrack"),
    "a paused guest still runs":
        (record(), running(state=State.PAUSED_BY_USER), prepared(), None, "RUNNING, Ready Paused"),
    "a recent I/O error":
        (record(), running(), prepared(last_io_error=1), None, "RUNNING, Ready DiskFull"),
}
# fmt: on


@pytest.mark.parametrize("rule", RULES)
def test_status_of(rule):
    *given, expected = RULES[rule]
    status = status_of(*given)
    devices = [*status.volumes, *status.network_interfaces]
    said = [
        iri.MachineState.Name(status.state).removeprefix("MACHINE_"),
        *(f"{each.name} {'attached' if each.state else 'pending'}" for each in devices),
        *(f"{each.type} {each.reason}" for each in status.machine_conditions),
    ]
    assert ", ".join(said) == expected
