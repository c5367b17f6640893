"""Registry logins, from Docker's config file."""

import base64
import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from iri.base.errors import Transient


class _Login(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""


class _Config(msgspec.Struct, rename="camel"):
    auths: dict[str, _Login] = {}
    cred_helpers: dict[str, str] = {}
    creds_store: str = ""


class _FromHelper(msgspec.Struct, rename="pascal"):
    username: str
    secret: str


def config_path() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"


def login_for(registry: str) -> tuple[str, str] | None:
    path = config_path()
    if not path.exists():
        return None
    try:
        config = msgspec.json.decode(path.read_text("utf-8-sig").strip() or "{}", type=_Config)
        if helper := config.cred_helpers.get(registry, config.creds_store):
            return _ask(helper, registry)
        for name, login in config.auths.items():
            if registry in (name, urlsplit(name).netloc):
                user, _, password = base64.b64decode(login.auth).decode().partition(":")
                return user or login.username, password or login.password
    except (msgspec.DecodeError, OSError, subprocess.TimeoutExpired) as error:
        raise Transient(f"the logins in {path} can't be read: {error}") from None
    except ValueError:  # its text could quote a password
        raise Transient(
            f"{path} is not UTF-8, or an auth in it not base64 of USER:PASSWORD"
        ) from None
    return None


def _ask(helper: str, registry: str) -> tuple[str, str] | None:
    command = [f"docker-credential-{helper}", "get"]
    reply = subprocess.run(command, input=registry.encode(), capture_output=True, timeout=30)
    if reply.returncode:
        return None
    login = msgspec.json.decode(reply.stdout, type=_FromHelper)
    return login.username, login.secret
