"""Registry logins, from Docker's config file."""

import base64
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from iri.images import DOCKER_HUB
from poollet.base.errors import Transient

_HUBS_KEY = "https://index.docker.io/v1/"
_TOKEN_USER = "<token>"  # how a credential helper marks an identity token


class Login(NamedTuple):
    """The login for one registry."""

    user: str = ""
    password: str = ""
    identity_token: str = ""  # traded for an access token, in the place of the password


class _Entry(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _Config(msgspec.Struct, rename="camel"):
    auths: dict[str, _Entry] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str | None = None


class _FromHelper(msgspec.Struct, rename="pascal"):
    username: str
    secret: str


def config_path() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"


def login_for(registry: str) -> Login | None:
    path = config_path()
    if not path.exists():
        return None
    names = (_HUBS_KEY, *DOCKER_HUB) if registry in DOCKER_HUB else (registry,)
    try:
        config = msgspec.json.decode(path.read_text("utf-8-sig").strip() or "{}", type=_Config)
        helpers = config.cred_helpers or {}
        for name in names:
            if helpers.get(name):
                return _ask(helpers[name], name)
        if config.creds_store and registry not in helpers:
            return _ask(config.creds_store, names[0])
        if entry := _entry_for(names, config.auths or {}):
            user, _, password = base64.b64decode(entry.auth).decode().partition(":")
            return Login(user or entry.username, password or entry.password, entry.identitytoken)
    except (msgspec.DecodeError, OSError, subprocess.TimeoutExpired) as error:
        raise Transient(f"the logins in {path} can't be read: {error}") from None
    except ValueError:  # its text could quote a password
        raise Transient(
            f"{path} is not UTF-8, or an auth in it not base64 of USER:PASSWORD"
        ) from None
    return None


def _entry_for(names: Sequence[str], auths: Mapping[str, _Entry]) -> _Entry | None:
    """An exact key wins over one with a scheme or a path."""
    for name in names:
        if name in auths:
            return auths[name]
    for key, entry in auths.items():
        host = key.removeprefix("https://").removeprefix("http://").partition("/")[0]
        if host in names:
            return entry
    return None


def _ask(helper: str, registry: str) -> Login | None:
    command = [f"docker-credential-{helper}", "get"]
    reply = subprocess.run(command, input=registry.encode(), capture_output=True, timeout=30)
    if reply.returncode:
        return None
    login = msgspec.json.decode(reply.stdout, type=_FromHelper)
    if login.username == _TOKEN_USER:
        return Login(identity_token=login.secret)
    return Login(login.username, login.secret)
