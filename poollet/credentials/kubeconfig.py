"""Writes kubeconfigs."""

import base64
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from poollet.credentials.current_context import current_context, parse

_SERVERS = "poollet.dev/servers"


def kubeconfig(cluster: dict[str, Any], user: dict[str, Any]) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "poollet",
        "contexts": [{"name": "poollet", "context": {"cluster": "poollet", "user": "poollet"}}],
        "clusters": [{"name": "poollet", "cluster": cluster}],
        "users": [{"name": "poollet", "user": user}],
    }


def cluster_entry(server: str, authority: bytes, servers: Sequence[str] = ()) -> dict[str, Any]:
    entry = {"server": server, "certificate-authority-data": base64.b64encode(authority).decode()}
    return with_servers(entry, servers)


def with_servers(cluster: dict[str, Any], servers: Sequence[str]) -> dict[str, Any]:
    """A cluster's entry that lists all its API servers, in an extension that kubectl ignores."""
    if not servers:
        return cluster
    others = [each for each in cluster.get("extensions", ()) if each.get("name") != _SERVERS]
    ours = {"name": _SERVERS, "extension": {"servers": list(servers)}}
    return cluster | {"extensions": [*others, ours]}


def servers_in(extensions: Sequence[Any]) -> list[str]:
    with contextlib.suppress(LookupError, TypeError, msgspec.ValidationError):
        for each in extensions:
            if each["name"] == _SERVERS:
                servers = msgspec.convert(each["extension"]["servers"], list[str])
                return [server for server in servers if server.startswith("https://")]
    return []


def certificate_user(certificate: bytes, key: bytes) -> dict[str, str]:
    return {
        "client-certificate-data": base64.b64encode(certificate).decode(),
        "client-key-data": base64.b64encode(key).decode(),
    }


def current_entries(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The cluster and the user of its current context."""

    def entry(kind: str, name: str) -> dict[str, Any]:
        return dict({each["name"]: each[kind] for each in config[f"{kind}s"]}[name])

    context = entry("context", config["current-context"])
    return entry("cluster", context["cluster"]), entry("user", context["user"])


def self_contained(content: bytes, folder: Path) -> dict[str, Any]:
    """A kubeconfig's current context, with each certificate and key that it names read in."""
    cluster, user, _ = current_context([parse(content, folder)])
    return kubeconfig(msgspec.to_builtins(cluster), msgspec.to_builtins(user))
