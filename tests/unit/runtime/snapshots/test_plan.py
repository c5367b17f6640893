from iri.snapshots import SnapshotStage
from poollet.runtime.model.snapshot import Restore, Snapshot
from poollet.runtime.snapshots.plan import for_snapshots, may_clean_up
from poollet.runtime.steps.progress import Progress
from poollet.runtime.steps.step import Action
from tests.unit.vms import DISK, off, record


def actions(*stages, **fields):
    snapshots = {str(stage): Snapshot(id=str(stage), name="", stage=stage) for stage in stages}
    steps = for_snapshots(record(snapshots=snapshots, **fields), off(), Progress())
    return [step.action for step in steps]


def test_what_a_crash_has_left_is_cleared_before_the_next_is_taken():
    assert actions(SnapshotStage.READY) == []
    both = actions(SnapshotStage.WANTED, SnapshotStage.TAKING)
    assert both == [Action.CLEAR_SNAPSHOTS, Action.TAKE_SNAPSHOT]


def test_a_restore_keeps_its_snapshot_and_all_layers():
    restore = Restore(snapshot_id=str(SnapshotStage.UNWANTED))
    assert actions(SnapshotStage.UNWANTED, restore=restore) == []
    assert may_clean_up(record(has_layers=True), off(), Progress())
    assert not may_clean_up(record(has_layers=True, restore=restore), off(), Progress())


def test_no_layer_is_merged_under_a_disk_that_was_not_looked_at():
    assert not may_clean_up(record(DISK, has_layers=True), off(DISK), Progress())
