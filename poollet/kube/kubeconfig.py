"""Writes kubeconfigs. The Kubernetes library reads them."""

import base64
from pathlib import Path
from typing import Any


def kubeconfig(cluster: dict[str, Any], user: dict[str, str]) -> dict[str, Any]:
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


def self_contained(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Its current context, with the content of each file that it names in that file's place."""

    def inlined(entry: dict[str, Any]) -> dict[str, Any]:
        for key in entry.keys() & {"certificate-authority", "client-certificate", "client-key"}:
            entry[f"{key}-data"] = base64.b64encode((folder / entry.pop(key)).read_bytes()).decode()
        return entry

    return kubeconfig(*map(inlined, current_entries(config)))
