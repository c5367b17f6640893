"""The words in which runtimes, agents and the controller speak of a migration.

The guest runs on the target only after the target has
stored ARRIVED, and the target stores that only when the source has sent its last message.
So the source may keep the guest by itself until then, and afterwards only on the target's word.
"""

from enum import StrEnum


class Stage(StrEnum):
    """The values are stored, on hosts and in the API."""

    # On the source.
    OFFERED = "Offered"  # the VM takes no changes, and the target is being asked
    COPYING = "Copying"  # a guest that moves cold is stopped, and its files are sent
    SWITCHING = "Switching"  # memory is sent, and the last message may follow at any time
    STAYING = "Staying"  # it has failed, and the guest goes on here
    STAYED = "Stayed"  # it is over, and this host has the VM
    LEFT = "Left"  # the target has the guest, and the disks here are out of date
    GONE = "Gone"  # it is over, and this host has nothing of the VM

    # On the target.
    EXPECTED = "Expected"  # it listens for the source
    RECEIVING = "Receiving"
    ABANDONED = "Abandoned"  # the guest never ran here, and never will
    ABSENT = "Absent"  # it is over, and this host has nothing of the VM
    ARRIVED = "Arrived"  # this is the VM's only good copy
    KEPT = "Kept"  # and its Machine is bound to this pool
    LOST = "Lost"  # the controller's word for a target that was fenced

    # On either: only the other host knows who has the guest.
    UNDECIDED = "Undecided"


class Outcome(StrEnum):
    """What a runtime is told of a migration."""

    CANCELLED = "Cancelled"  # stop, unless it is too late for that
    STAYED = "Stayed"  # the guest never ran on the target
    MOVED = "Moved"  # the target has the guest
    HANDED_OVER = "HandedOver"  # and the Machine with its claims
    TARGET_LOST = "TargetLost"  # the target is off for good, and the guest may have run there


# In these, the Machine is about to change its pool, or has just done so.
CHANGING_HANDS = (Stage.LEFT, Stage.ARRIVED, Stage.KEPT)
