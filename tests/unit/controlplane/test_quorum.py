import itertools

import pytest

from poollet.base.errors import Fatal
from poollet.controlplane import quorum


def members(voters, standbys=0):
    return [
        quorum.EtcdMember(n, f"host-{n}", f"192.0.2.{n}", n < voters)
        for n in range(voters + standbys)
    ]


@pytest.mark.parametrize(
    ("voters", "standbys", "needed"), [(1, 1, 1), (2, 0, 2), (3, 1, 2), (5, 0, 3)]
)
def test_only_voters_count(voters, standbys, needed):
    every = members(voters, standbys)
    assert quorum.quorum_of(every) == needed
    assert quorum.spare_votes(every, every) == voters - needed
    assert quorum.needs_a_voter(every) == (voters == 2)


@pytest.mark.parametrize("voters", range(1, 6))
def test_no_removal_loses_quorum(voters):
    every = members(voters, 1)
    for states in itertools.product([True, False], repeat=len(every)):
        healthy = list(itertools.compress(every, states))
        for leaving in every:
            staying = [each for each in every if each.votes and each != leaving]
            has_quorum = 2 * sum(each.votes for each in healthy) > voters
            if has_quorum and 2 * sum(each in healthy for each in staying) > len(staying):
                assert quorum.removable(leaving.name, every, healthy) == leaving
            else:
                with pytest.raises(Fatal, match=r"quorum|only member"):
                    quorum.removable(leaving.address, every, healthy)


@pytest.mark.parametrize(
    ("name", "count", "healthy", "why"),
    [("host-0", 3, 3, "already"), ("new", 3, 2, "is down"), ("new", 5, 5, "has 5 members")],
)
def test_a_new_member_needs_room(name, count, healthy, why):
    with pytest.raises(Fatal, match=why):
        quorum.require_room(name, "192.0.2.99", members(count), members(count)[:healthy])
