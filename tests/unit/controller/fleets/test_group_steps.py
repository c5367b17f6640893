from poollet.api.fleets import MachineGroup
from poollet.controller.fleets.availability import Availability
from poollet.controller.fleets.group_steps import next_step
from tests.lab.controller import fleet
from tests.unit.controller.objects import NOW, running
from tests.unit.machines import made


def step(members, **more):
    group = made(MachineGroup, "db", spec=fleet(3, **more))
    state = Availability(members, {}, 0, NOW.timestamp())
    return next_step(group, dict(enumerate(members)), state)


def test_members_are_made_in_order_unless_they_are_to_start_at_once():
    assert step([running("db-0")]).to_make == [1]
    assert step([], startAtOnce=True).to_make == [0, 1, 2]


def test_a_rollout_takes_the_last_member_and_none_while_one_is_off():
    first, second, last = (running(f"db-{number}") for number in range(3))
    assert step([first, second, last]).to_delete == [last]
    held = step([first, running("db-1", power="Off"), last])
    assert (held.to_delete, held.waits_for) == ([], "db-1 is powered off")
