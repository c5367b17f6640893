from poollet.api.fleets import Spread
from poollet.controller.scheduling.spreading import TopologySpread
from tests.unit.controller.objects import ledger, running


def test_a_zone_counts_the_others_of_the_fleet_and_a_pool_without_one_is_refused():
    east, west, nowhere = (ledger("", labels=each).pool for each in ({"z": "e"}, {"z": "w"}, {}))
    web = running("web")
    others = [(web, west), (running("other"), east)]
    spread = TopologySpread.around(web, Spread(over="z", at_most=1), others)
    assert spread.density(west) < spread.density(east)
    assert spread.objection(west) is None
    assert "atMost" in spread.objection(east)[1]
    assert "label z" in spread.objection(nowhere)[1]
