"""Which entry of Docker's config.json is a registry's."""

import json

import pytest

from poollet.images.fetching.credentials import Login, login_for

GOOD, STALE = {"username": "good", "password": "p"}, {"username": "stale"}


@pytest.mark.parametrize(
    ("config", "login"),
    [
        ({"auths": {"https://r.example.com": STALE, "r.example.com": GOOD}}, Login("good", "p")),
        ({"auths": {"r.example.com/v2/": GOOD}, "credHelpers": None}, Login("good", "p")),
        ({"auths": {"r.example.com.evil.example": STALE}}, None),
        ({"auths": None}, None),
    ],
)
def test_the_entry_that_docker_takes(config, login, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    assert login_for("r.example.com") == login
