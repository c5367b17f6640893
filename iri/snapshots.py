"""The words in which runtimes and agents speak of a snapshot. The values are stored."""

from enum import StrEnum

MOST_SNAPSHOTS = 48  # of one VM


class SnapshotStage(StrEnum):
    """How far a host is with a snapshot."""

    WANTED = "Wanted"
    TAKING = "Taking"  # parts of it may exist
    READY = "Ready"
    FAILED = "Failed"
    UNWANTED = "Unwanted"  # it is being deleted


class RestoreStage(StrEnum):
    """How far a host is with a restore."""

    PLANNED = "Planned"  # the agent has found the source, and the runtime knows nothing yet
    FETCHING = "Fetching"  # the guest runs on
    STAGED = "Staged"  # all is at hand, and it waits to be committed
    COMMITTED = "Committed"  # the guest is stopped, and does not start before it has ended
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"  # no disk was changed, and it will never run


class Consistency(StrEnum):
    """What a guest that boots from the snapshot finds."""

    OFF = "Off"  # it was not running
    FROZEN = "Frozen"  # its agent had flushed and frozen its file systems
    CRASH = "Crash"  # as after a power cut
