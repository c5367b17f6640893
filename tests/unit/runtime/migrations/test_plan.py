import pytest

from iri.migrations import Stage
from poollet.runtime.domain.observed import State
from poollet.runtime.migrations.plan import for_migration
from poollet.runtime.model.migration import Migration
from poollet.runtime.steps.step import Action, Step
from tests.unit.vms import running


@pytest.mark.parametrize(
    ("stage", "fields", "state", "actions"),
    [
        (Stage.LEFT, {}, State.PAUSED, [Action.DISCARD_COPY]),
        (Stage.UNDECIDED, {}, State.PAUSED, []),
        (Stage.UNDECIDED, {}, State.RUNNING, [Action.DECIDE_MIGRATION]),
        (Stage.COPYING, {}, State.RUNNING, [Action.SHUT_DOWN]),
        (Stage.COPYING, {"is_live": True}, State.RUNNING, []),
        (Stage.ARRIVED, {}, State.PAUSED, [Action.RESUME]),
        (Stage.ARRIVED, {"is_paused_by_user": True}, State.PAUSED_BY_USER, []),
    ],
)
def test_a_guest_runs_only_where_it_is_decided_to(stage, fields, state, actions):
    migration = Migration(id="", name="", is_arriving=False, stage=stage, **fields)
    steps = for_migration(migration, running(state=state), [Step(Action.SHUT_DOWN)])
    assert [step.action for step in steps] == actions
