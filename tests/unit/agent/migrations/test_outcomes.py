import pytest

from iri.migrations import Outcome, Stage
from iri.v1alpha1.extension_pb2 import Migration
from poollet.agent.migrations.outcomes import outcome_for, side_of
from poollet.api.operations.migrations import MachineMigration, Side
from tests.unit.machines import made


@pytest.mark.parametrize(
    ("source", "target", "outcome"),
    [
        (Stage.UNDECIDED, Stage.UNDECIDED, None),
        (Stage.UNDECIDED, Stage.ARRIVED, Outcome.MOVED),
        (Stage.UNDECIDED, Stage.ABANDONED, Outcome.STAYED),
        (Stage.LEFT, Stage.KEPT, Outcome.HANDED_OVER),
        (Stage.LEFT, Stage.LOST, Outcome.TARGET_LOST),
    ],
)
def test_the_source_goes_by_what_the_target_has_reported(source, target, outcome):
    status = {"source": {"stage": source}, "target": {"stage": target}}
    migration = made(MachineMigration, "m", spec={"machineRef": {"name": "web"}}, status=status)
    assert outcome_for(migration, is_target=False) == outcome


@pytest.mark.parametrize("stage", [Stage.STAYED, Stage.GONE, Stage.ABSENT, Stage.ARRIVED])
def test_a_report_that_the_other_host_acts_on_is_never_taken_back(stage):
    assert side_of(Side(stage=stage), Migration(stage=Stage.UNDECIDED), "").stage == stage
