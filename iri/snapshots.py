"""The words in which runtimes and agents speak of a snapshot. The values are stored."""

from enum import StrEnum

MOST_SNAPSHOTS = 48  # of one VM


class SnapshotStage(StrEnum):
    WANTED = "Wanted"
    TAKING = "Taking"  # parts of it may exist
    READY = "Ready"
    FAILED = "Failed"
    UNWANTED = "Unwanted"  # it is being deleted


class Consistency(StrEnum):
    """What a guest that boots from the snapshot finds."""

    OFF = "Off"  # it was not running
    FROZEN = "Frozen"  # its agent had flushed and frozen its file systems
    CRASH = "Crash"  # as after a power cut
