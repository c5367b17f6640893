"""The steps that the runtime can take for a VM."""

from collections.abc import Awaitable, Callable, Mapping
from enum import Enum
from typing import NamedTuple

from poollet.runtime.model.device import Device
from poollet.runtime.model.reasons import VmReason


class Action(Enum):
    """What a step does. The value is the reason that is reported when it fails."""

    INHERIT = VmReason.INHERIT_FAILED  # take the disks that the last VM of its name has left
    UNDELETE = VmReason.UNDELETE_FAILED  # take a deleted VM's files from the trash
    PREPARE = VmReason.PREPARE_FAILED  # make what a device needs on the host
    SWEEP = VmReason.SWEEP_FAILED  # remove what a dead libvirtd has left of a device
    PLUG = VmReason.ATTACH_FAILED
    GROW = VmReason.RESIZE_FAILED
    UNPLUG = VmReason.DETACH_FAILED
    DROP = VmReason.DROP_FAILED  # take a device out of a definition that must not be renewed
    RELEASE = VmReason.RELEASE_FAILED  # undo PREPARE, and take the device out of the record
    CHANGE_MEDIUM = VmReason.MEDIUM_FAILED
    NOTE_STOP = VmReason.RESTART_FAILED  # the guest has stopped for a restart, and may start again
    APPLY_HARDWARE = VmReason.HARDWARE_FAILED  # make the next hardware the present one
    GROW_GUEST = VmReason.GROWTH_FAILED  # hot-plug CPUs and memory
    NOTE_GROWTH = VmReason.GROWTH_NOT_NOTED
    TAKE_OVER = VmReason.TAKEOVER_FAILED  # shut a fenced host out, and read what it left in Ceph
    KEEP_FIRMWARE = VmReason.FIRMWARE_FAILED  # write the firmware's path into the record
    DEFINE = VmReason.DEFINE_FAILED
    START = VmReason.START_FAILED
    RESUME = VmReason.RESUME_FAILED
    SHUT_DOWN = VmReason.SHUTDOWN_FAILED
    CUT_POWER = VmReason.POWER_OFF_FAILED
    DISCARD_COPY = VmReason.DISCARD_FAILED  # end a QEMU whose guest runs on another host
    DECIDE_MIGRATION = VmReason.DECISION_FAILED  # an interrupted migration's guest runs here
    END_MIGRATION = VmReason.MIGRATION_NOT_ENDED  # let the guest go on, and take changes again
    LET_GO = VmReason.THAW_FAILED  # thaw and resume a guest that we have held still
    FOLLOW_TOP = VmReason.LAYER_FAILED  # move a running disk to the top layer that is recorded
    NOTE_MERGE = VmReason.MERGE_NOT_NOTED  # record a merge that libvirt has finished
    TAKE_SNAPSHOT = VmReason.SNAPSHOT_FAILED
    CLEAR_SNAPSHOTS = VmReason.SNAPSHOT_NOT_REMOVED
    CLEAN_UP = VmReason.MERGE_FAILED  # delete and merge the layers that nothing needs apart
    STAGE = VmReason.FETCH_FAILED  # bring what a restore needs to hand
    STOP_FOR_RESTORE = VmReason.STOP_FOR_RESTORE_FAILED
    ROLL_BACK = VmReason.RESTORE_FAILED
    UNDEFINE = VmReason.UNDEFINE_FAILED
    PURGE = VmReason.CLEANUP_FAILED  # delete or trash the VM's files, and then its record

    @property
    def asks_the_guest(self) -> bool:
        """Such a step works only once the guest heeds it."""
        return self in (Action.SHUT_DOWN, Action.UNPLUG, Action.RESUME)

    @property
    def changes_the_domain(self) -> bool:
        on_the_host = (Action.INHERIT, Action.PREPARE, Action.SWEEP, Action.RELEASE)
        in_the_record = (Action.NOTE_STOP, Action.APPLY_HARDWARE, Action.KEEP_FIRMWARE)
        return self not in (*on_the_host, *in_the_record, Action.UNDELETE, Action.NOTE_GROWTH)

    @property
    def excludes_merges(self) -> bool:
        on_a_disk = (Action.GROW, Action.UNPLUG, Action.DROP, Action.RELEASE)
        on_all_disks = (Action.START, Action.TAKE_SNAPSHOT, Action.STAGE, Action.ROLL_BACK)
        return self in (*on_a_disk, *on_all_disks)

    @property
    def is_for_the_next_start(self) -> bool:
        return self in (Action.KEEP_FIRMWARE, Action.DEFINE)


# What a feature gives the loop: for each of its actions, a function that takes the VM's context,
# and the device if the step has one. Each must be safe to repeat.
Handlers = Mapping[Action, Callable[..., Awaitable[object]]]


class Step(NamedTuple):
    """An action, and the device that it is for."""

    action: Action
    device: Device | None = None
