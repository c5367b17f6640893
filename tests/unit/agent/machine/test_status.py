"""What the agent reports of a Machine, and when it holds back one that comes from a backup."""

import pytest

from iri import keys
from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Ownership
from poollet.agent.machine.calls import PowerCall
from poollet.agent.machine.reporting.problems import stale_spec, waits
from poollet.agent.machine.reporting.status import status_of
from tests.unit.machines import machine, resolved

LOCAL = [{"name": "data", "emptyDisk": {}}]
MISSING = [{"name": "data", "volumeRef": {"name": "missing"}}]
WAS_ATTACHED = {"volumes": [{"name": "data", "state": "Attached"}]}


def vm(state=iri.MACHINE_RUNNING, *, sent="", shown=None, problem=None):
    """`sent` is the device of its volume, and `shown` whether the runtime calls that attached."""
    made = iri.Machine(metadata={"id": "id"}, status={"state": state})
    if sent:
        made.spec.volumes.add(name="data", device=sent, local_disk={})
    if shown is not None:
        made.status.volumes.add(name="data", state=int(shown))
    if problem:
        kind, reason = problem.split()
        made.status.machine_conditions.add(type=kind, status="False", reason=reason, message="m")
    return made


# Each row gives: the state, the reasons of Ready and of VolumesReady, and the volumes' states.
# fmt: off
RULES = {
    "without a VM it is pending":
        (machine(), None, "Pending, Pending, Attached"),
    "then it says what it waits for":
        (machine(volumes=MISSING), None, "Pending, VolumeNotReady, VolumeNotReady, Pending"),
    "all is well":
        (machine(volumes=LOCAL), vm(sent="oda", shown=True),
         "Running, Running, Attached, Attached"),
    "off":
        (machine(), vm(iri.MACHINE_SUSPENDED), "Shutdown, Shutdown, Attached"),
    "a disk on its way in":
        (machine(volumes=LOCAL), vm(sent="oda", shown=False), "Running, Running, Pending, Pending"),
    "a disk on its way out stays in the status":
        (machine(WAS_ATTACHED), vm(shown=True), "Running, Running, Pending, Attached"),
    "until the runtime no longer shows it":
        (machine(WAS_ATTACHED), vm(), "Running, Running, Attached"),
    "a disk that is to be replaced is pending":
        (machine(volumes=[LOCAL[0] | {"device": "odb"}]), vm(sent="oda", shown=True),
         "Running, Running, Pending, Pending"),
    "one whose Volume went missing stays attached":
        (machine(WAS_ATTACHED, volumes=MISSING), vm(sent="oda", shown=True),
         "Running, Running, VolumeNotReady, Attached"),
    "the runtime's trouble with a device is the Machine's before it starts":
        (machine(), vm(iri.MACHINE_PENDING, problem="VolumesReady PrepareFailed"),
         "Pending, PrepareFailed, VolumeNotReady"),
    "and only the device's afterwards":
        (machine(), vm(problem="VolumesReady AttachFailed"), "Running, Running, VolumeNotReady"),
    "its trouble with the guest always is":
        (machine(), vm(problem="Ready DiskFull"), "Running, DiskFull, Attached"),
}
# fmt: on


@pytest.mark.parametrize("rule", RULES)
def test_status_of(rule):
    subject, its_vm, expected = RULES[rule]
    desired = resolved(subject, vm=its_vm)
    status = status_of(subject, desired, its_vm, "poollet", waits(subject, desired), "now")
    ready, volumes_ready, _ = status.conditions
    said = [status.state, ready.reason, volumes_ready.reason, *(v.state for v in status.volumes)]
    assert ", ".join(said) == expected
    assert ready.status == str(status.state == "Running")
    assert status.machine_id == ("poollet://id" if its_vm else "")


@pytest.mark.parametrize(
    ("generation", "reported_at", "marked_at", "is_held"),
    [
        (7, 7, None, False),  # as old as its VM
        (3, 3, None, True),
        (3, 3, 3, True),  # the user was told, and has not answered
        (4, 3, 3, False),  # and has edited it since
        (4, 3, None, True),  # the backup was made right after an edit
        (5, 5, 3, True),  # another backup was restored
    ],
)
def test_a_machine_from_a_backup_waits_for_an_edit(generation, reported_at, marked_at, is_held):
    subject = machine({"observedGeneration": reported_at}, generation)
    its_vm = iri.Machine(metadata={"annotations": {keys.MACHINE_GENERATION: "7"}})
    ownership = Ownership()
    if marked_at:
        ownership = Ownership(state=Ownership.STALE_SPEC, machine_generation=marked_at)
    assert bool(stale_spec(subject, its_vm, ownership, [PowerCall(iri.POWER_OFF)])) == is_held
