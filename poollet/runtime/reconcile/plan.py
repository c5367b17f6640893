"""From a record and its domain to the steps that are left. Pure."""

from collections.abc import Iterator

from iri.migrations import Stage
from poollet.runtime.domain.definition import Definition
from poollet.runtime.domain.observed import Observed, State, defined_disk
from poollet.runtime.migrations.plan import allows_usual_steps, for_migration
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record
from poollet.runtime.restores.plan import for_restore
from poollet.runtime.snapshots.plan import (
    finished_merges,
    for_snapshots,
    has_outdated_layers,
    may_clean_up,
)
from poollet.runtime.steps.progress import Progress
from poollet.runtime.steps.step import Action, Step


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
    shutdown = _for_stopping(progress, patient_since)
    if record.migration and not allows_usual_steps(record.migration, seen):
        yield from for_migration(record.migration, seen, shutdown)
        return
    if record.inherits:
        yield Step(Action.INHERIT)
        return
    if record.undeletes:
        yield Step(Action.UNDELETE)
        return
    if record.must_thaw or record.must_resume:
        yield Step(Action.LET_GO)
    if not record.deleted_at and (merged := finished_merges(record, seen, progress)):
        yield Step(Action.NOTE_MERGE, merged[0])
        return
    restore = None if record.deleted_at else record.restore
    if restore and (restore.is_committed or restore.is_origin):
        yield from for_restore(record, seen, shutdown, may_write=may_start)
        return
    steps = list(_usual_steps(record, seen, progress, definition, may_start, patient_since))
    yield from steps
    are_disks_at_rest = not any(step.action.excludes_merges for step in steps)
    if are_disks_at_rest and not record.deleted_at and may_clean_up(record, seen, progress):
        yield Step(Action.CLEAN_UP)


def _usual_steps(
    record: Record,
    seen: Observed,
    progress: Progress,
    definition: Definition | None,
    may_start: bool,
    patient_since: float,
) -> Iterator[Step]:
    could_start_again = all(cdrom in progress.prepared_devices for cdrom in record.next_cdroms)
    is_restarting = record.must_stop and could_start_again
    should_stop = bool(record.deleted_at) or not record.power_on or is_restarting
    if seen.active and should_stop:
        yield from _for_stopping(progress, patient_since)
    if seen.state in (State.PAUSED_BY_IO_ERROR, State.ASLEEP):
        yield Step(Action.RESUME)
    if record.deleted_at:
        yield from _for_deleted(record, seen)
        return

    if record.must_stop and not seen.active:
        yield Step(Action.NOTE_STOP)
        return
    if _may_apply_hardware(record, seen, progress):
        yield Step(Action.APPLY_HARDWARE)
        return
    now = record.hardware
    if seen.cpus and (seen.cpus, seen.added_memory) != (now.cpus, now.added_memory):
        yield Step(Action.NOTE_GROWTH)
        return
    if seen.cpus and record.live_growth and not (should_stop or progress.refuses_growth):
        yield Step(Action.GROW_GUEST)
    for device in record.leaving:
        yield from _for_leaving(device, seen, progress)
    for device in record.wanted:
        if not record.is_blocked(device):
            yield from _for_wanted(device, seen, progress)
    for cdrom in record.all_cdroms:
        if cdrom not in progress.prepared_devices:
            yield Step(Action.PREPARE, cdrom)
        elif cdrom in record.cdroms and _has_another_disc(cdrom, seen, progress):
            yield Step(Action.CHANGE_MEDIUM, cdrom)
    # After a fence, another host may have the same images, with snapshots of the same names.
    is_held = not (may_start or seen.active or record.migration)
    if not (is_held and any(device.is_remote for device in record.devices)):
        yield from for_snapshots(record, seen, progress)
    if record.restore and not record.restore.is_staged:
        yield Step(Action.STAGE)
    yield from _for_domain(record, seen, progress, definition, may_start=may_start)


def can_define(record: Record, seen: Observed, progress: Progress) -> bool:
    """Whether all devices that the domain's definition must have are prepared.

    A new domain waits for all of them. Later, one that it never had holds nothing up.
    """
    if record.migration and record.migration.stage is not Stage.OFFERED:
        return False  # no step would use the definition
    needed = [device for device in record.wanted if not record.is_blocked(device)]
    if seen.state is not State.ABSENT:
        in_domain = seen.configured | seen.live
        needed = [device for device in needed if device.alias in in_domain]
    return all(device in progress.prepared_devices for device in [*needed, *record.cdroms])


def _for_stopping(progress: Progress, patient_since: float) -> Iterator[Step]:
    asked = progress.attempts.get(Step(Action.SHUT_DOWN))
    if asked and asked.since <= patient_since:
        yield Step(Action.CUT_POWER)
    yield Step(Action.SHUT_DOWN)


def _may_apply_hardware(record: Record, seen: Observed, progress: Progress) -> bool:
    """Only if the domain can be defined anew, or the record would differ from it."""
    is_due = record.next_hardware or record.hardware.has_grown
    if not is_due or seen.active or progress.foreign_disks:
        return False
    # Only a prepared disk shows whether someone has changed the disk.
    in_domain = [each for each in record.devices if each.alias in seen.configured]
    return all(each in progress.prepared_devices for each in in_domain if each.is_local_disk)


def _has_another_disc(cdrom: Device, seen: Observed, progress: Progress) -> bool:
    disc = defined_disk(progress.prepared_devices[cdrom].xml).source
    return any(drive.alias == cdrom.alias and drive.source != disc for drive in seen.live_disks)


def _for_deleted(record: Record, seen: Observed) -> Iterator[Step]:
    if seen.state is State.OFF:
        yield Step(Action.UNDEFINE)
    elif seen.state is State.ABSENT:
        for device in record.devices:
            yield Step(Action.RELEASE, device)
        if not record.devices:
            yield Step(Action.PURGE)


def _for_leaving(device: Device, seen: Observed, progress: Progress) -> Iterator[Step]:
    # Only a prepared disk shows whether someone has changed the disk.
    is_unchecked = device.is_local_disk and device not in progress.prepared_devices
    if is_unchecked and device.alias in seen.configured:
        yield Step(Action.PREPARE, device)
    if _was_changed_by_hand(device, progress):
        return
    if device.alias in seen.live:
        yield Step(Action.UNPLUG, device)
    elif device.alias not in seen.configured:
        yield Step(Action.RELEASE, device)
    elif progress.foreign_disks and not is_unchecked:
        yield Step(Action.DROP, device)  # as no new definition will


def _for_wanted(device: Device, seen: Observed, progress: Progress) -> Iterator[Step]:
    if device not in progress.prepared_devices:
        yield Step(Action.PREPARE, device)
        return
    is_in_guest = device.alias in seen.live
    if device.kind == "nic" and not is_in_guest and device not in progress.swept:
        yield Step(Action.SWEEP, device)
    if seen.active and not is_in_guest:
        yield Step(Action.PLUG, device)
    elif _is_to_grow(device, seen, progress):
        yield Step(Action.GROW, device)


def _is_to_grow(device: Device, seen: Observed, progress: Progress) -> bool:
    if device.alias in seen.only_in_qemu:
        return False  # libvirt can't grow it before the next start
    if _was_changed_by_hand(device, progress) and not seen.active:
        return False  # our file is no longer the one that the guest writes to
    return progress.prepared_devices[device].size > 0 and device not in progress.grown


def _for_domain(
    record: Record,
    seen: Observed,
    progress: Progress,
    definition: Definition | None,
    *,
    may_start: bool,
) -> Iterator[Step]:
    if record.lacks_ceph_copy:
        if may_start or seen.active:
            yield Step(Action.TAKE_OVER)
        return
    has_unrecorded_firmware = seen.firmware and not record.hardware.firmware
    if has_unrecorded_firmware or (definition and definition.needs_firmware):
        # Before any new definition, for which libvirt would choose anew.
        yield Step(Action.KEEP_FIRMWARE)
        return
    if not definition:
        return
    has_old_layers = has_outdated_layers(record, seen, progress)
    if (definition.digest != seen.digest or has_old_layers) and not progress.foreign_disks:
        yield Step(Action.DEFINE)
        return
    # A definition that could not be renewed may still hold what is no longer the VM's.
    has_leftovers = any(
        device.alias in seen.configured and not _was_changed_by_hand(device, progress)
        for device in record.leaving
    )
    if has_leftovers or has_old_layers:
        return
    if record.power_on and not seen.active and may_start:
        yield Step(Action.START)


def _was_changed_by_hand(device: Device, progress: Progress) -> bool:
    return any(foreign.device == device for foreign in progress.foreign_disks)
