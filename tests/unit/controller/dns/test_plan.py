import pytest

from poollet.controller.dns.plan import edits_for
from poollet.controller.dns.provider import RRSet

NAME, MARKER = "web.example.org", "_poollet.web.example.org"


def values(*texts):
    return RRSet(300, frozenset(texts))


def edits(desired, listing):
    found, problem = edits_for(NAME, desired, listing, "us", range(1, 9999))
    return [(each.type, each.new) for each in found], problem


def test_a_name_gets_its_marker_first_and_loses_it_with_its_last_record():
    address, marker = values("192.0.2.1"), values("owner=us types=A")
    assert edits({"A": address}, {}) == ([("TXT", marker), ("A", address)], "")
    listing = {NAME: {"A": address, "MX": values("0 mail")}, MARKER: {"TXT": marker}}
    assert edits({"A": address}, listing) == ([], "")
    assert edits({"A": None}, listing) == ([("TXT", None), ("A", None)], "")


@pytest.mark.parametrize(
    "listing",
    [
        {NAME: {"AAAA": values("2001:db8::1")}},
        {NAME: {"CNAME": values("elsewhere")}},
        {MARKER: {"TXT": values("owner=them types=A")}},
    ],
)
def test_a_name_that_someone_else_has_is_not_touched(listing):
    found, problem = edits({"A": values("192.0.2.1")}, listing)
    assert found == []
    assert "is held by" in problem
