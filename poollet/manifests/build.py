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


def policy(
    name: str, matched: list[Manifest], validations: list[Manifest], **more: object
) -> list[Manifest]:
    """A ValidatingAdmissionPolicy that denies, and its binding."""
    version = "admissionregistration.k8s.io/v1"
    spec = {"matchConstraints": {"resourceRules": matched}, "validations": validations, **more}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        resource(version, "ValidatingAdmissionPolicy", name, spec=spec),
        resource(version, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
