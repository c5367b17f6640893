"""The forms of user data that cloud-init takes, as the parts of one MIME message. Pure."""

import email
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from email.message import Message
from email.mime.text import MIMEText
from typing import Any

import yaml

from poollet.base.errors import Fatal
from poollet.base.files import as_text
from poollet.base.text import quantity

LARGEST = 700 << 10  # it must fit a Secret when it is wrapped
_GZIP = b"\x1f\x8b"
_MIME = re.compile(r"content-type:|(?s:.{0,4096}\n)?mime-version:", re.IGNORECASE)
# By how a part starts. Of two that fit, the first is meant.
_TYPES = {
    "#cloud-config-archive": "cloud-config-archive",
    "#cloud-config-jsonp": "cloud-config-jsonp",
    "#cloud-config": "cloud-config",
    "#cloud-boothook": "cloud-boothook",
    "#include-once": "x-include-once-url",
    "#include": "x-include-url",
    "#part-handler": "part-handler",
    "#!": "x-shellscript",
    "## template": "jinja2",
}
_TYPED_BY_CONTENT = ("text/plain", "text/x-not-multipart", "text/x-shellscript")
_JINJA = re.compile(r"{{.*?}}|^\s*{%.*?%}\s*$", re.MULTILINE)


def text_of(data: bytes, source: str) -> str:
    """However it was saved. `source` names its file."""
    if data.startswith(_GZIP):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST + 1)
        except (OSError, EOFError, zlib.error):
            raise Fatal(f"{source} is a damaged gzip file") from None
        if len(data) > LARGEST:
            raise Fatal(f"{source} is over {quantity(LARGEST)}B when it is unpacked")
    text = as_text(data)
    if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
        raise Fatal(f"{source} is not text in UTF-8 or UTF-16")
    text = re.sub("\r\n?", "\n", text.lstrip())
    return re.sub(r"\A---\s*\n(?=#cloud-config)", "", text)  # or cloud-init would skip it


def parts_of(text: str, source: str) -> list[Message]:
    """Each is in base64, since cloud-init garbles all but ASCII in any other."""
    if subtype := _subtype_of(text):
        return [_part(text, subtype, source)]
    if not _MIME.match(text):
        raise Fatal(
            f"{source} must start with #cloud-config or #!, or be MIME, or for Ignition or Talos"
        )
    leaves = [
        each for each in email.message_from_bytes(text.encode()).walk() if not each.is_multipart()
    ]
    if any(each.get_content_maintype() == "multipart" for each in leaves):
        raise Fatal(f"{source} is MIME, but has no line with the boundary that it names")
    return [_recoded(each, f"{source}, part {number}") for number, each in enumerate(leaves, 1)]


def default_user_in(parts: Sequence[Message]) -> str:
    """The name that they give the image's usual account, as far as that shows before the boot."""
    name: object = ""
    for config in (each for part in parts for each in _cloud_configs_in(part)):
        if isinstance(config, dict) and "user" in config:
            user = config["user"]
            name = user.get("name") if isinstance(user, dict) else user
    return name if isinstance(name, str) else ""


def _subtype_of(text: str) -> str:
    start = text.lstrip()[:30].lower()
    return next((subtype for first, subtype in _TYPES.items() if start.startswith(first)), "")


def _recoded(leaf: Message, source: str) -> Message:
    payload: Any = leaf.get_payload(decode=True)
    if leaf.get_content_maintype() != "text" and not payload.startswith(_GZIP):
        return leaf
    text = text_of(payload, source)
    subtype = leaf.get_content_subtype()
    if leaf.get_content_type() in _TYPED_BY_CONTENT or payload.startswith(_GZIP):
        subtype = _subtype_of(text) or subtype
    part = _part(text, subtype, source)
    for header, value in leaf.items():
        if header not in part and isinstance(value, str):  # such as its file name and Merge-Type
            part[header] = value
    return part


def _part(text: str, subtype: str, source: str) -> Message:
    """cloud-init would skip malformed YAML, and say so only inside the guest."""
    if subtype == "cloud-config" and not isinstance(_loaded(text, source), dict | None):
        raise Fatal(f"{source} is no map of settings")
    if subtype == "cloud-config-archive" and not isinstance(_loaded(text, source), list):
        raise Fatal(f"{source} is no list of parts")
    return MIMEText(text, subtype, "utf-8")


def _loaded(text: str, source: str) -> object:
    try:
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Fatal(f"{source}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise Fatal(f"{source} is no YAML") from None


def _cloud_configs_in(part: Message) -> Iterator[object]:
    payload: Any = part.get_payload(decode=True)
    text = as_text(payload)
    texts = []
    match part.get_content_subtype():
        case "cloud-config":
            texts = [text]
        case "jinja2":
            texts = [_JINJA.sub("", text)]
        case "cloud-config-archive":
            entries = yaml.safe_load(text)
            texts = [str(e.get("content") if isinstance(e, dict) else e) for e in entries]
    for each in texts:
        try:
            yield _loaded(each, "")
        except Fatal:  # it is a script, or whole only once it is rendered
            continue
