import pytest

from iri.images import is_shared, parse_image


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("debian", "debian:13", True),
        ("debian:12", "debian:13", False),
        ("debian", "debian-secret", False),
        ("r.example/team/*", "r.example/team/web:v1", True),
        ("r.example/team/*", "r.example/teams/web:v1", False),
        ("http://10.0.0.5/a", "http://10.0.0.5/a#sha256=" + "0" * 64, True),
        ("http://10.0.0.5/pub/*", "http://10.0.0.5/pub/a.img", True),
        ("http://10.0.0.5/pub/*", "http://10.0.0.5/pub/../secret", False),
        ("http://10.0.0.5/pub/*", "http://10.0.0.5/pub/%2e%2e/secret", False),
        ("*", "http://10.0.0.5/a..b", True),
    ],
)
def test_what_a_pattern_shares(pattern, name, expected):
    assert is_shared(parse_image(name), [pattern]) == expected
