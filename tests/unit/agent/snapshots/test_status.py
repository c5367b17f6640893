import pytest

from iri.snapshots import SnapshotStage
from iri.v1alpha1.extension_pb2 import Snapshot, Upload
from poollet.agent.snapshots.status import as_reported, with_upload
from poollet.api.snapshots import SnapshotStatus


@pytest.mark.parametrize(
    ("stage", "state"),
    [("WANTED", "Pending"), ("READY", "Ready"), ("FAILED", "Failed"), ("UNWANTED", "Lost")],
)
def test_each_stage_on_the_host_has_its_state(stage, state):
    assert as_reported(SnapshotStatus(), Snapshot(stage=SnapshotStage[stage])).state == state


def test_all_bytes_are_not_yet_a_backup():
    (condition,) = with_upload(SnapshotStatus(), Upload(bytes_done=9, bytes_total=9)).conditions
    assert (condition.status, condition.message) == ("False", "backing up: 100%")
