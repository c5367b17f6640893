from poollet.api.fleets import MachineSet
from poollet.api.operations.evictions import ASKS_TO_STOP, eviction_of
from poollet.controller.fleets.availability import Availability, let_go
from tests.lab.controller import fleet
from tests.unit.controller.objects import NOW, running
from tests.unit.machines import made


def test_a_machine_is_available_once_it_has_been_ready_for_long_enough():
    machines = [running("web"), running("off", power="Off")]
    early = Availability(machines, {}, 10, NOW.timestamp() + 4)
    assert (early.ready, early.available, early.changes_in) == ({"web-uid"}, set(), 7)
    assert Availability(machines, {}, 10, NOW.timestamp() + 11).available == {"web-uid"}


def test_a_drain_gets_what_the_fleet_can_spare_and_what_is_down_anyway():
    machines = [running(name, metadata={"annotations": {ASKS_TO_STOP: "d"}}) for name in "abc"]
    spec = made(MachineSet, "web", spec=fleet(3)).spec
    evicted = let_go(machines, spec, {"a-uid", "b-uid"}, spare=1)
    assert [(each.name, eviction_of(each).request) for each in evicted] == [("a", "d"), ("c", "d")]
