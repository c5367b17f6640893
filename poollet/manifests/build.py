"""What all manifests share."""

from typing import Any

Manifest = dict[str, Any]


def resource(
    api_version: str,
    kind: str,
    name: str,
    namespace: str = "",
    labels: dict[str, str] | None = None,
    **content: object,
) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    given = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": given, **content}
