"""Approves a host's request for its pool's certificate, and denies its requests for any other."""

import contextlib
import warnings

import structlog
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.x509.oid import NameOID

from poollet.api.compute import (
    BOOTSTRAP_GROUP,
    ONLY_FOR_POOL,
    POOL_USER_PREFIX,
    POOLS_GROUP,
    MachinePool,
    only_for_pool,
)
from poollet.api.conditions import condition
from poollet.api.core import CLIENT_SIGNER, CLIENT_USAGES, CertificateSigningRequest, CsrSpec
from poollet.api.meta import DNS_NAME, Key
from poollet.api.rights import AS_OWN_NODE, NODE_NAME
from poollet.controller.framework.cluster import Cluster
from poollet.controller.hosts.revocations import Revocations
from poollet.controller.hosts.roles import bind

log = structlog.get_logger()


class Approver:
    """The controller of hosts' CertificateSigningRequests."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._revocations = Revocations(cluster)
        # One at a time, or two tokens could both get a name that is still free.
        cluster.for_kind(CertificateSigningRequest, "csr", self._reconcile, workers=1)

    async def _reconcile(self, request: CertificateSigningRequest) -> None:
        if request.status.conditions or request.spec.signer_name != CLIENT_SIGNER:
            return
        is_a_pod = await self._may_be_its_node(request.spec)
        if not (is_a_pod or {BOOTSTRAP_GROUP, POOLS_GROUP} & set(request.spec.groups)):
            return
        pool = pool_asked_for(request.spec)
        objection = await self._objection(request.spec, pool)
        message = objection or f"{request.spec.username} may be pool {pool}"
        if not objection:
            await bind(self._kube, pool)
        decision = condition("Denied" if objection else "Approved", True, "PoolIdentity", message)
        await self._kube.patch(request, {"status": {"conditions": [decision]}}, "approval")
        log.info(message, decision=decision.type)

    async def _objection(self, spec: CsrSpec, pool: str) -> str:
        if not pool:
            return "it asks for more, or other, than a pool's identity"
        if self._revocations.has(pool):
            return f"pool {pool} is revoked: join under another name"
        if NODE_NAME in spec.extra:
            return "" if spec.extra[NODE_NAME] == [pool] else "a pod can be only its node's pool"
        if POOLS_GROUP in spec.groups:
            return "" if spec.username == POOL_USER_PREFIX + pool else "a pool renews only its own"
        if any(group.startswith(ONLY_FOR_POOL) for group in spec.groups):
            return "" if only_for_pool(pool) in spec.groups else "the token is for another pool"
        if await self._kube.get(MachinePool, Key("", pool)) or await self._is_promised(pool, spec):
            return (
                f"pool {pool} exists: make a token for it, by `poollet token create --for {pool}`"
            )
        return ""

    async def _may_be_its_node(self, spec: CsrSpec) -> bool:
        """Any pod's token names its node, so only the DaemonSet's account has that right."""
        if NODE_NAME not in spec.extra:
            return False
        action = {
            "verb": "create",
            "group": CertificateSigningRequest.group(),
            "resource": CertificateSigningRequest.PLURAL,
            "subresource": AS_OWN_NODE,
        }
        asking = {"user": spec.username, "groups": spec.groups, "resourceAttributes": action}
        answer = await self._kube.review("authorization", "SubjectAccessReview", asking)
        return bool(answer.get("allowed"))

    async def _is_promised(self, pool: str, asker: CsrSpec) -> bool:
        """To a host that has its certificate, but has yet to register."""
        return any(
            each.spec.username != asker.username
            and any(decision.type == "Approved" for decision in each.status.conditions)
            and pool_asked_for(each.spec) == pool
            for each in (await self._kube.list(CertificateSigningRequest))[0]
        )


def pool_asked_for(spec: CsrSpec) -> str:
    """Empty unless the request is for exactly a pool's identity."""
    unreadable = ValueError, UnsupportedAlgorithm, x509.DuplicateExtension, x509.InvalidVersion
    with contextlib.suppress(*unreadable), warnings.catch_warnings(action="ignore"):
        request = x509.load_pem_x509_csr(spec.request)
        parts = sorted((each.oid.dotted_string, each.value) for each in request.subject)
        pool = str(dict(parts).get(NameOID.COMMON_NAME.dotted_string)).removeprefix(
            POOL_USER_PREFIX
        )
        exact = [
            (NameOID.ORGANIZATION_NAME.dotted_string, POOLS_GROUP),
            (NameOID.COMMON_NAME.dotted_string, POOL_USER_PREFIX + pool),
        ]
        plain = not request.extensions and set(spec.usages) <= set(CLIENT_USAGES)
        if parts == exact and plain and request.is_signature_valid and DNS_NAME.fullmatch(pool):
            return pool
    return ""
