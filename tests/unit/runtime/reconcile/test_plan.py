"""The runtime's rules: a record, its domain and what was done so far give these steps."""

import pytest

from poollet.runtime.domain.definition import Definition
from poollet.runtime.domain.observed import Observed, State
from poollet.runtime.model.hardware import Firmware, NextHardware
from poollet.runtime.model.profile import Platform
from poollet.runtime.reconcile.plan import can_define, plan
from poollet.runtime.steps.foreign_disks import ForeignDisk
from poollet.runtime.steps.progress import Attempt
from poollet.runtime.steps.step import Action, Step
from tests.unit.vms import BIGGER, DISK, NIC, aliases, leaving, off, prepared, record, running

ABSENT = Observed()
PATIENT_SINCE = 100
LARGER = NextHardware(2, 1 << 28, Platform())
WITH_DRIVE = NextHardware(1, 1 << 27, Platform(cdroms=("cd",)))
SNAPSHOT = [ForeignDisk(DISK, "someone made a snapshot")]


def asked_to_shut_down(at):
    return prepared(attempts={Step(Action.SHUT_DOWN): Attempt(since=at)})


# fmt: off
RULES = {
    "a new VM prepares its devices first":
        (record(NIC, DISK), ABSENT, prepared(), "PREPARE nic, PREPARE disk"),
    "it is defined once all are prepared":
        (record(NIC, DISK), ABSENT, prepared(NIC, DISK), "DEFINE"),
    "then it is started":
        (record(DISK), off(DISK), prepared(DISK), "START"),
    "but not while its power is off":
        (record(DISK, power_on=False), off(DISK), prepared(DISK), ""),
    "nor by an old definition":
        (record(DISK), off(DISK, digest="old"), prepared(DISK), "DEFINE"),
    "a VM that is as it should be needs nothing":
        (record(DISK), running(DISK), prepared(DISK), ""),
    "firmware is recorded before any new definition":
        (record(), off(digest="old", firmware=Firmware("c", "v")), prepared(), "KEEP_FIRMWARE"),
    "a restart shuts the guest down":
        (record(must_stop=True), running(), prepared(), "SHUT_DOWN"),
    "and notes the stop before it starts it":
        (record(must_stop=True), off(), prepared(), "NOTE_STOP"),
    "but not before a new drive has its disc":
        (record(must_stop=True, next_hardware=WITH_DRIVE), running(), prepared(), "PREPARE cd"),
    "new hardware waits while the guest runs":
        (record(next_hardware=LARGER), running(), prepared(), ""),
    "and comes before the next start":
        (record(next_hardware=LARGER), off(), prepared(), "APPLY_HARDWARE"),
    "a new device is hot-plugged":
        (record(DISK), running(), prepared(DISK), "PLUG disk"),
    "a NIC is swept before that":
        (record(NIC), running(), prepared(NIC, swept=set()), "SWEEP nic, PLUG nic"),
    "a device that the domain never had holds up no start":
        (record(DISK), off(), prepared(), "PREPARE disk, START"),
    "a disk grows":
        (record(DISK), running(DISK), prepared(DISK, size=1024), "GROW disk"),
    "once":
        (record(DISK), running(DISK), prepared(DISK, size=1024, grown={DISK}), ""),
    "and not if only QEMU knows of it":
        (record(DISK), running(DISK, only_in_qemu=aliases([DISK])), prepared(DISK, size=1024), ""),
    "a device that the record lacks is never taken away":
        (record(), running(DISK), prepared(), ""),
    "one that is leaving is unplugged":
        (record(leaving(NIC)), running(NIC), prepared(), "UNPLUG nic"),
    "it is not released while the definition has it":
        (record(leaving(NIC)), running(configured=aliases([NIC])), prepared(), ""),
    "nor is the VM started with it":
        (record(leaving(NIC)), off(NIC), prepared(), ""),
    "it is released once it is nowhere":
        (record(leaving(NIC)), running(), prepared(), "RELEASE nic"),
    "its successor waits for that":
        (record(leaving(DISK), BIGGER), running(DISK), prepared(leaving(DISK)), "UNPLUG disk"),
    "a disk that was changed by hand is not defined over":
        (record(DISK), off(DISK, digest="old"), prepared(DISK, foreign_disks=SNAPSHOT), "START"),
    "other devices still leave such a domain":
        (record(DISK, leaving(NIC)), off(DISK, NIC), prepared(DISK, foreign_disks=SNAPSHOT),
         "DROP nic"),
    "power off asks the guest":
        (record(power_on=False), running(), asked_to_shut_down(at=101), "SHUT_DOWN"),
    "and cuts the power once the guest has had its time":
        (record(power_on=False), running(), asked_to_shut_down(at=99), "CUT_POWER, SHUT_DOWN"),
    "a guest that an I/O error paused is resumed":
        (record(), running(state=State.PAUSED_BY_IO_ERROR), prepared(), "RESUME"),
    "one that a user paused is not":
        (record(), running(state=State.PAUSED_BY_USER), prepared(), ""),
    "a deleted VM is shut down":
        (record(DISK, deleted_at=1), running(DISK), prepared(), "SHUT_DOWN"),
    "then undefined":
        (record(DISK, deleted_at=1), off(DISK), prepared(), "UNDEFINE"),
    "then its devices are released":
        (record(DISK, deleted_at=1), ABSENT, prepared(), "RELEASE disk"),
    "and last its files and record go":
        (record(deleted_at=1), ABSENT, prepared(), "PURGE"),
}
# fmt: on


def steps_for(record, seen, progress, may_start=True):
    definition = Definition("", "current") if can_define(record, seen, progress) else None
    steps = plan(
        record, seen, progress, definition, may_start=may_start, patient_since=PATIENT_SINCE
    )
    return ", ".join(f"{a.name} {device.name}" if device else a.name for a, device in steps)


@pytest.mark.parametrize("rule", RULES)
def test_plan(rule):
    *given, expected = RULES[rule]
    assert steps_for(*given) == expected


@pytest.mark.parametrize("rule", RULES)
def test_a_hold_keeps_a_vm_from_starting_and_from_nothing_else(rule):
    *given, expected = RULES[rule]
    assert steps_for(*given, may_start=False) == expected.removesuffix("START").rstrip(", ")
