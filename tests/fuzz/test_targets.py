"""The fuzzer's targets, quickly: on mutations of a sound input, and on all that it has found."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS

edits = st.lists(
    st.tuples(st.integers(0, 3000), st.integers(0, 4), st.binary(max_size=4)), max_size=4
)


@pytest.mark.parametrize("target", TARGETS)
@example(edits=[(0, 9999, b"~2")])  # the home of a user that does not exist
@given(edits=edits)
def test_a_parser_refuses_in_its_own_words(target, tmp_path_factory, edits):
    data = bytearray(TARGETS[target])
    for place, length, replacement in edits:
        place %= len(data) + 1
        data[place : place + length] = replacement
    assert target(bytes(data), tmp_path_factory.getbasetemp()) is None
