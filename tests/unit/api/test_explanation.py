import pytest

from poollet.api.explanation import Explanation


@pytest.mark.parametrize(
    ("state", "known", "expected"),
    [
        ("Pending", {}, ["its VM to start"]),
        ("Pending", {"waits_for": ["its image"]}, ["its image"]),
        ("Pending", {"next_calls": ["create a VM"]}, []),
        ("Running", {}, []),
    ],
)
def test_a_pending_machine_always_has_an_explanation(state, known, expected):
    assert Explanation("default/web", state, **known).waits_for == expected
