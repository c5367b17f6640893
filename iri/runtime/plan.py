"""From a record and its domain to the steps that are left."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from iri.runtime.domain import Definition, Observed
from iri.runtime.driver import Plug
from iri.runtime.foreign_disks import ForeignDisk
from iri.runtime.record import Device, Record


class Action(Enum):
    """The value is the reason of the event and the condition when it fails."""

    PREPARE = "PrepareFailed"
    SWEEP = "SweepFailed"
    PLUG = "AttachFailed"
    GROW = "ResizeFailed"
    UNPLUG = "DetachFailed"
    DROP = "DropFailed"
    RELEASE = "ReleaseFailed"
    KEEP_FIRMWARE = "FirmwareFailed"
    DEFINE = "DefineFailed"
    START = "StartFailed"
    RESUME = "ResumeFailed"
    SHUT_DOWN = "ShutdownFailed"
    CUT_POWER = "PowerOffFailed"
    UNDEFINE = "UndefineFailed"
    PURGE = "CleanupFailed"


class Step(NamedTuple):
    action: Action
    device: Device | None = None


@dataclass
class Attempt:
    """A step that was tried and is still needed."""

    since: float
    count: int = 0
    not_before: float = 0
    problem: str = ""
    failed: bool = False


@dataclass
class Progress:
    """What this process has done for a machine. All of it may be lost, and is then done again."""

    plugs: dict[Device, Plug] = field(default_factory=dict)
    grown: set[Device] = field(default_factory=set)
    swept: set[Device] = field(default_factory=set)  # and offered to no guest since
    attempts: dict[Step, Attempt] = field(default_factory=dict)
    running_since: float | None = None
    starved_at: float | None = None
    foreign_disks: list[ForeignDisk] = field(default_factory=list)
    generation: int = 0  # of the record that the attempts were made for
    short_runs: int = 0  # how often in a row the guest stopped soon after its start


def can_define(record: Record, seen: Observed, progress: Progress) -> bool:
    """A new domain waits for all devices. Later, one that it never had holds nothing up."""
    return all(
        device in progress.plugs
        for device in record.wanted
        if not is_blocked(record, device)
        and (seen.state == "absent" or device.alias in seen.configured | seen.live)
    )


def is_blocked(record: Record, device: Device) -> bool:
    return any(device.collides_with(other) for other in record.leaving)


def plan(
    record: Record,
    seen: Observed,
    progress: Progress,
    definition: Definition | None,
    *,
    may_start: bool,
    patient_since: float,
) -> Iterator[Step]:
    """The steps that could be taken now, most urgent first.

    A guest that was first asked to shut down before `patient_since` has had its time.
    """
    stopping = seen.active and bool(record.deleted_at or not record.power_on)
    if stopping:
        asked = progress.attempts.get(Step(Action.SHUT_DOWN))
        if asked and asked.since <= patient_since:
            yield Step(Action.CUT_POWER)
        yield Step(Action.SHUT_DOWN)
    if seen.state in ("starved", "asleep"):
        yield Step(Action.RESUME)
    if record.deleted_at:
        yield from _removal(record, seen)
        return

    yield from _device_steps(record, seen, progress)
    # A definition that could not be renewed may still hold what is no longer the machine's.
    # A changed disk is still its own.
    changed = {each.device for each in progress.foreign_disks}
    has_leftovers = any(d.alias in seen.configured for d in record.leaving if d not in changed)
    has_unrecorded_firmware = seen.firmware and not record.hardware.firmware
    if has_unrecorded_firmware or (definition and definition.needs_firmware):
        # Before any new definition, for which libvirt would choose anew.
        yield Step(Action.KEEP_FIRMWARE)
    elif definition and definition.digest != seen.digest and not progress.foreign_disks:
        yield Step(Action.DEFINE)
    elif definition and record.power_on and not seen.active and may_start and not has_leftovers:
        yield Step(Action.START)


def _removal(record: Record, seen: Observed) -> Iterator[Step]:
    if seen.state == "off":
        yield Step(Action.UNDEFINE)
    elif seen.state == "absent":
        yield from (Step(Action.RELEASE, device) for device in record.devices)
        if not record.devices:
            yield Step(Action.PURGE)


def _device_steps(record: Record, seen: Observed, progress: Progress) -> Iterator[Step]:
    changed = {each.device for each in progress.foreign_disks}
    for device in record.leaving:
        is_local_disk = device.kind == "volume" and not device.is_remote
        is_unchecked = is_local_disk and device not in progress.plugs
        if is_unchecked and device.alias in seen.configured:
            yield Step(Action.PREPARE, device)  # only its plug tells whether it was changed
        if device in changed:
            continue
        if device.alias in seen.live:
            yield Step(Action.UNPLUG, device)
        elif device.alias not in seen.configured:
            yield Step(Action.RELEASE, device)
        elif progress.foreign_disks and not is_unchecked:
            yield Step(Action.DROP, device)  # as no new definition will
    for device in record.wanted:
        if is_blocked(record, device):
            continue
        if device not in progress.plugs:
            yield Step(Action.PREPARE, device)
            continue
        if device.kind == "nic" and device.alias not in seen.live and device not in progress.swept:
            yield Step(Action.SWEEP, device)
        if seen.active and device.alias not in seen.live:
            yield Step(Action.PLUG, device)
        elif device.alias in seen.lost:
            continue  # libvirt can't grow it before the next start
        elif device in changed and not seen.active:
            continue  # our file is no longer the one that the guest writes to
        elif progress.plugs[device].size and device not in progress.grown:
            yield Step(Action.GROW, device)
