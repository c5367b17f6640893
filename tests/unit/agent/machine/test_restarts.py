import pytest
from hypothesis import given
from hypothesis import strategies as st

from poollet.agent.machine.desired.restarts import as_request, requested_at


@given(st.integers(10**14, 10**17))
def test_a_request_keeps_each_microsecond(microseconds):
    assert requested_at(as_request(microseconds)) == microseconds


@pytest.mark.parametrize("text", ["", "now", "2027-01-01T00:00:00", "9999-01-01T00:00:00Z"])
def test_only_a_time_with_a_zone_is_a_request(text):
    assert requested_at(text) is None
