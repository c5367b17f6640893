import pytest
from msgspec.structs import replace

from poollet.runtime.model.snapshot import Restore
from poollet.runtime.restores.plan import for_restore
from poollet.runtime.steps.step import Action, Step
from tests.unit.vms import DISK, off, record, running

FETCHING = Restore(id="restore", snapshot_id="old")
STAGED = replace(FETCHING, is_staged=True, volumes=("disk",))
BEGUN = replace(STAGED, is_committed=True)


@pytest.mark.parametrize(
    ("restore", "seen", "may_write", "actions"),
    [
        (FETCHING, off(DISK), True, [Action.STAGE]),
        (STAGED, off(DISK), True, []),
        (BEGUN, running(DISK), True, [Action.STOP_FOR_RESTORE]),
        (replace(BEGUN, volumes=()), running(DISK), True, [Action.SHUT_DOWN]),
        (BEGUN, off(DISK), True, [Action.ROLL_BACK]),
        (BEGUN, off(DISK), False, []),
    ],
)
def test_nothing_is_touched_before_the_point_of_no_return(restore, seen, may_write, actions):
    vm = record(DISK, restore=restore)
    steps = for_restore(vm, seen, [Step(Action.SHUT_DOWN)], may_write=may_write)
    assert [step.action for step in steps] == actions


def test_one_that_has_ended_never_runs_again():
    vm = record(DISK, restore=BEGUN, ended_restores=(("restore", "cancelled"),))
    assert list(for_restore(vm, off(DISK), [], may_write=True)) == []
