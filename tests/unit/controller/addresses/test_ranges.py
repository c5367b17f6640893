import itertools

from hypothesis import given
from hypothesis import strategies as st

from poollet.api.meta import ObjectMeta, Ref
from poollet.api.networks.ipam import Prefix, PrefixSpec, PrefixStatus
from poollet.controller.addresses.ranges import MOST_CHILDREN, allot, parsed


def prefix(name, holders=None, **spec):
    status = (
        PrefixStatus(phase="Allocated", holders=holders) if holders is not None else PrefixStatus()
    )
    return Prefix(metadata=ObjectMeta(name=name, uid=name), spec=PrefixSpec(**spec), status=status)


wishes = st.dictionaries(st.sampled_from("abcdefghijklmnop"), st.integers(0, 5))


@given(st.sampled_from(["10.0.0.0/27", "fd00::/123"]), st.lists(wishes, max_size=4))
def test_grants_stand_lie_within_their_parent_and_never_overlap(whole, rounds):
    parent, holders = parsed(whole), {}
    for wished in rounds:
        children = [
            prefix(name, parent_ref=Ref(name="parent"), prefix_length=parent.max_prefixlen - bits)
            for name, bits in wished.items()
        ]
        result = allot([prefix("parent", holders, prefix=whole), *children])
        kept = {text: uid for text, uid in holders.items() if uid in wished}
        holders = result.holders.get("parent", {})
        assert kept.items() <= holders.items()
        assert sorted([*holders.values(), *result.refusals]) == sorted(wished)
        cuts = list(map(parsed, holders))
        assert all(cut.subnet_of(parent) for cut in cuts)
        assert not any(one.overlaps(other) for one, other in itertools.combinations(cuts, 2))
        singles = {cut[0] for cut in cuts if cut.num_addresses == 1}
        assert not singles & {parent[0], parent[1], parent[-1]}


def test_a_parent_takes_no_more_children_than_its_status_can_hold():
    children = [prefix(f"{n:05}", parent_ref=Ref(name="parent")) for n in range(MOST_CHILDREN + 1)]
    result = allot([prefix("parent", {}, prefix="fd00::/64"), *children])
    assert len(result.holders["parent"]) == MOST_CHILDREN
    assert result.refusals == {"10000": "its parent is full: parent has 10,000 children, the most"}
