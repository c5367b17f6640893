"""The first-boot data that `launch` gives a guest. Pure."""

import email
import email.message
import gzip
import io
import json
import zlib
from collections.abc import Sequence
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from typing import NamedTuple

import yaml

from poollet.base.errors import Fatal
from poollet.base.files import as_text
from poollet.base.sizes import quantity

LARGEST = 700 << 10  # it must fit a Secret when it is wrapped
_USER = "poollet"
_IGNITION_USER = "core"
_PART_TYPES = {
    "#cloud-config": "cloud-config",
    "#cloud-boothook": "cloud-boothook",
    "#include": "x-include-url",
    "#!": "x-shellscript",
    "## template": "jinja2",
}


class FirstBoot(NamedTuple):
    data: bytes
    user: str  # who has the keys; empty if there are none


def first_boot(keys: Sequence[str], user_data: bytes, source: str) -> FirstBoot:
    """The user's own data, if any, with an account for the keys. `source` names its file."""
    account = {"user": {"name": _USER, "ssh_authorized_keys": list(keys)}}
    ours = f"#cloud-config\n{yaml.safe_dump(account, width=1 << 16)}"
    if not source:
        return FirstBoot(ours.encode(), _USER) if keys else FirstBoot(b"#cloud-config\n{}\n", "")
    text = _text_of(user_data, source)
    if text.startswith("{"):
        return _with_ignition(keys, text, source)
    theirs = _as_part(text, source)
    if not keys:
        return FirstBoot(text.encode(), "")
    # Ours comes first, so that theirs can overrule it.
    both = MIMEMultipart(_subparts=[MIMEText(ours, "cloud-config", "utf-8"), theirs])
    return FirstBoot(both.as_bytes(), _USER)


def _text_of(data: bytes, source: str) -> str:
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST + 1)
        except (OSError, EOFError, zlib.error):
            raise Fatal(f"{source} is a damaged gzip file") from None
        if len(data) > LARGEST:
            raise Fatal(f"{source} is over {quantity(LARGEST)}B when it is unpacked")
    text = as_text(data)
    if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
        raise Fatal(f"{source} is not text in UTF-8 or UTF-16")
    return text.lstrip().replace("\r\n", "\n")


def _as_part(text: str, source: str) -> email.message.Message:
    if text.lower().startswith(("content-type:", "mime-version:")):
        return email.message_from_string(text)
    for start, part_type in _PART_TYPES.items():
        if text.lower().startswith(start):
            if part_type == "cloud-config":
                _check_cloud_config(text, source)
            return MIMEText(text, part_type, "utf-8")
    raise Fatal(f"{source} must start with #cloud-config or #!, or be MIME or Ignition's JSON")


def _check_cloud_config(text: str, source: str) -> None:
    """cloud-init would skip a malformed one, and say so only inside the guest."""
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Fatal(f"{source}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise Fatal(f"{source} is no YAML") from None
    is_archive = text.lower().startswith("#cloud-config-archive")
    if is_archive or (root and not isinstance(root, yaml.MappingNode)):
        raise Fatal(f"{source} is no map of settings")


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
