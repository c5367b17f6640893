"""Writes kubeconfigs."""

import base64
from pathlib import Path
from typing import Any

import msgspec

from poollet.credentials.current_context import current_context, parse


def kubeconfig(cluster: dict[str, Any], user: dict[str, Any]) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "poollet",
        "contexts": [{"name": "poollet", "context": {"cluster": "poollet", "user": "poollet"}}],
        "clusters": [{"name": "poollet", "cluster": cluster}],
        "users": [{"name": "poollet", "user": user}],
    }


def cluster_entry(server: str, authority: bytes) -> dict[str, Any]:
    return {"server": server, "certificate-authority-data": base64.b64encode(authority).decode()}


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
