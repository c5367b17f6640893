from poollet.controller.scheduling.placement import Needs, place, relocate
from tests.unit.controller.objects import ledger, running

NEEDS = Needs({"cpu": 1})


def test_the_emptiest_pool_is_taken_until_recent_machines_fill_it():
    small, large = ledger("small", 2), ledger("large", 3)
    assert place(running("web"), NEEDS, [small, large]) is large
    large.count("one", {"cpu": 2})
    assert place(running("web"), NEEDS, [small, large]) is small


def test_a_refusal_counts_the_pools_by_their_cause():
    tainted = ledger("d", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    pools = [ledger("a", 9), ledger("b", 0), ledger("c", 0), tainted]
    why = relocate(running("web", "a"), NEEDS, pools).why
    assert why == '0 of 3 pools: 2 have no capacity for "tiny", 1 has taint gpu'
