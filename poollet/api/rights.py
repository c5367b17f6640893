"""The objects by which a host gets its rights, and loses them."""

from typing import Any

from poollet.api.compute import POOL_USER_PREFIX
from poollet.api.meta import Key, Object

RBAC = "rbac.authorization.k8s.io"
AGENT = "poollet-agent"  # the role that reads all Secrets, and its binding
HOST = "poollet-host"  # the role that reads none
HOST_LABEL = {"poollet.dev/managed-by": "host-rights"}
REVOKED_LABEL = {"poollet.dev/revoked": "true"}
# A Lease with this label asks that its holder, a pool, may read a BackupTarget's Secret.
ASKS_TARGET = "poollet.dev/asks-target"  # also an annotation, with the target's name
ASKING_LASTS = 600  # seconds
NODE_NAME = "authentication.kubernetes.io/node-name"  # what a pod's token says of its node
# A subresource of CertificateSigningRequests: who may create it, may be the pool of its node.
AS_OWN_NODE = "nodepool"


class Role(Object):
    """Rights in one namespace."""

    API_VERSION = f"{RBAC}/v1"
    PLURAL = "roles"

    rules: list[dict[str, Any]] = []


class RoleBinding(Object):
    """Gives a role to users or groups."""

    API_VERSION = f"{RBAC}/v1"
    PLURAL = "rolebindings"

    role_ref: dict[str, str] = {}
    subjects: list[dict[str, str]] = []


class ClusterRoleBinding(RoleBinding):
    """Gives a role in all namespaces."""

    PLURAL = "clusterrolebindings"
    NAMESPACED = False


class AdmissionPolicy(Object):
    """A rule by which the API refuses changes."""

    API_VERSION = "admissionregistration.k8s.io/v1"
    PLURAL = "validatingadmissionpolicies"
    KIND = "ValidatingAdmissionPolicy"
    NAMESPACED = False


def grant_name(pool_name: str) -> str:
    """Of each role and binding that is for that pool alone."""
    return f"{HOST}:{pool_name}"


def pool_of_grant(key: Key) -> str:
    return key.name.removeprefix(grant_name(""))


def pool_as_subject(pool_name: str) -> dict[str, str]:
    return {"apiGroup": RBAC, "kind": "User", "name": POOL_USER_PREFIX + pool_name}


def revocation_name(pool_name: str) -> str:
    """Of the policy that refuses all its writes. The controller goes by it too."""
    return f"poollet-revoked-{pool_name}"
