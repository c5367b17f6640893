"""Writes kubeconfigs. The Kubernetes library reads them."""

import base64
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
