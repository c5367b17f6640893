"""Reads a kubeconfig's current context, by kubectl's rules."""

import base64
import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import yaml
from msgspec import Struct, field

T = TypeVar("T")
Document = dict[str, Any]

_PEM_FILES = ("certificate-authority", "client-certificate", "client-key")


class BadKubeconfig(Exception):
    """Its text never quotes a value, which could be a key."""


class Cluster(Struct, rename="kebab", omit_defaults=True):
    """A kubeconfig's entry for a cluster."""

    server: str
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Document] = []


class Variable(Struct):
    """An environment variable for a plug-in."""

    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    """A user's `exec` plug-in."""

    api_version: str
    command: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = "IfAvailable"


class User(Struct, rename="kebab", omit_defaults=True):
    """A kubeconfig's entry for a user."""

    client_certificate_data: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: Document | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class CurrentContext(NamedTuple):
    """The content of each certificate and key is in its `_data` field."""

    cluster: Cluster
    user: User
    namespace: str


class Source(NamedTuple):
    """One kubeconfig file."""

    document: Document
    folder: Path  # where its relative paths start


class _Loader(yaml.SafeLoader):
    """To kubectl a date is text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_sources(paths: str) -> list[Source]:
    """One file, or a list as in $KUBECONFIG, in which files may be missing."""
    files = [Path(each).expanduser() for each in paths.split(os.pathsep) if each]
    if len(files) > 1:
        files = [file for file in files if file.exists()]
    return [parse(file.read_bytes(), file.absolute().parent) for file in files]


def parse(content: bytes, folder: Path) -> Source:
    try:
        document = _without_nulls(_first_document(content) or {})
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadKubeconfig(f"line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise BadKubeconfig("it is not YAML or JSON") from None
    return Source(converted(document, Document, "it is no kubeconfig"), folder)


def _first_document(content: bytes) -> object:
    with contextlib.suppress(ValueError):
        return json.loads(content)  # YAML refuses its tabs
    return next(yaml.load_all(content, _Loader), None)


def current_context(sources: Sequence[Source]) -> CurrentContext:
    """Of several files, the first that has a setting or an entry wins."""
    if not any(source.document for source in sources):
        raise BadKubeconfig("it is empty")
    names = (source.document.get("current-context") for source in sources)
    name = next(filter(None, names), None)
    if not name:
        raise BadKubeconfig("it has no current-context: `kubectl config use-context` sets one")
    context = _entry(sources, "context", str(name), _Context)
    cluster = _entry(sources, "cluster", context.cluster, Cluster)
    user = _entry(sources, "user", context.user, User) if context.user else User()
    if not cluster.server.startswith(("https://", "http://")):
        raise BadKubeconfig("its server must start with https://")
    if not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra):
        raise BadKubeconfig("as-uid, as-groups and as-user-extra need a user in `as`")
    return CurrentContext(cluster, user, context.namespace)


def _entry(sources: Sequence[Source], kind: str, name: str, shape: type[T]) -> T:
    for document, folder in sources:
        for each in converted(document.get(f"{kind}s", []), list[Document], f"its {kind}s"):
            if str(each.get("name")) == name:
                what = f"the {kind} {name!r}"
                entry = converted(each.get(kind, {}), Document, what)
                # No field is a number, but a name or a token may look like one.
                entry = {k: str(v) if type(v) is int else v for k, v in entry.items()}
                return converted(_independent_of(folder, entry), shape, what)
    raise BadKubeconfig(f"it has no {kind} {name!r}")


def _independent_of(folder: Path, entry: Document) -> Document:
    """Certificates and keys are read in, and other paths are made absolute."""
    entry = dict(entry)
    for key in _PEM_FILES:
        if entry.get(key) and not entry.get(f"{key}-data"):
            content = (folder / str(entry[key])).read_bytes()
            entry[f"{key}-data"] = base64.b64encode(content).decode()
    if entry.get("tokenFile"):
        entry["tokenFile"] = str(folder / str(entry["tokenFile"]))
    plugin = entry.get("exec")
    if isinstance(plugin, dict) and "/" in str(plugin.get("command")):
        entry["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return entry


def converted(value: object, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise BadKubeconfig(f"{what}: {error}") from None


def _without_nulls(value: object) -> object:
    """kubectl writes `null` for what is not set."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    return value
