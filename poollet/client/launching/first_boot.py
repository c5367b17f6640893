"""The first-boot data that `launch` gives a guest. Pure."""

import json
import re
from collections.abc import Sequence
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from typing import NamedTuple

import yaml

from iri.first_boot import is_talos_config
from iri.images import shown
from poollet.base.errors import Fatal
from poollet.client.launching.user_data import default_user_in, parts_of, text_of

USER_NAME = re.compile(r"\w[-\w.@]{0,63}", re.ASCII)
_USER = "poollet"
# Alpine's sshd refuses a locked account, even with a key. No password matches a *.
_ACCOUNT = {"name": _USER, "lock_passwd": False, "hashed_passwd": "*"}
_IGNITION_USER = "core"
_EMPTY_IGNITION = '{"ignition": {"version": "3.2.0"}}'
_IGNITION_IMAGE = re.compile(r"coreos|flatcar|rhcos", re.IGNORECASE)
_ADDS_TO_THEIRS = "dict(no_replace,recurse_list)+list(append)+str()"


class FirstBoot(NamedTuple):
    """The user data, and the user whom it lets in."""

    data: bytes
    user: str  # who has the keys; empty if there are none


def first_boot(keys: Sequence[str], user_data: bytes, source: str, image: str = "") -> FirstBoot:
    """The user's own data, if any, with an account for the keys. `source` names its file."""
    needs_ignition = _IGNITION_IMAGE.search(shown(image).rpartition("/")[2])
    if not source and needs_ignition:
        return _with_ignition(keys, _EMPTY_IGNITION, source)
    if not source:
        settings = {"user": _ACCOUNT, "ssh_authorized_keys": list(keys)} if keys else {}
        return FirstBoot(_cloud_config(settings).encode(), _USER if keys else "")
    text = text_of(user_data, source)
    if text.startswith("{"):
        return _with_ignition(keys, text, source)
    if needs_ignition and "flatcar" not in image.lower():  # which has a cloud-init of its own too
        raise Fatal(f"that image reads only Ignition's JSON, which {source} is not: see `butane`")
    if is_talos_config(text.encode()):
        return FirstBoot(text.encode(), "")
    parts = parts_of(text, source)
    theirs = default_user_in(parts)
    user = (theirs or _USER) if keys else ""
    if keys:
        if not USER_NAME.fullmatch(user):
            raise Fatal(f"{source}: its `user` is {user[:80]!r}, which is no user name")
        # Ours comes last, or a `user` or keys of theirs would replace it. These keys go to the
        # usual account, whatever its name.
        account = {} if theirs else {"user": _ACCOUNT}
        ours = _cloud_config(account | {"ssh_authorized_keys": list(keys)})
        parts.append(MIMEText(ours, "cloud-config", "utf-8"))
        parts[-1]["Merge-Type"] = _ADDS_TO_THEIRS
    return FirstBoot(MIMEMultipart(_subparts=parts).as_bytes(), user)


def _cloud_config(settings: object) -> str:
    return f"#cloud-config\n{yaml.safe_dump(settings, width=1 << 16)}"


def _with_ignition(keys: Sequence[str], text: str, source: str) -> FirstBoot:
    try:
        config = json.loads(text)
        if not config["ignition"]["version"] or not keys:
            return FirstBoot(text.encode(), "")
        users = config.setdefault("passwd", {}).setdefault("users", [])
        if all(user["name"] != _IGNITION_USER for user in users):
            users.append({"name": _IGNITION_USER})
        core = next(user for user in users if user["name"] == _IGNITION_USER)
        core["sshAuthorizedKeys"] = list(dict.fromkeys([*core.get("sshAuthorizedKeys", []), *keys]))
    except json.JSONDecodeError as error:
        raise Fatal(f"{source}, line {error.lineno}: {error.msg}") from None
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise Fatal(f"{source} is JSON, but not as Ignition has it") from None
    return FirstBoot(json.dumps(config).encode(), _IGNITION_USER)
