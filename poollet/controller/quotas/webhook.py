"""Has the API server ask us before it stores what a quota counts.

It is served only once a namespace has such a quota. The controller that leads registers its own
address and certificate, so it needs neither a Service nor a Secret.
"""

import base64
import secrets
from typing import Any

import msgspec
from aiohttp import web

from poollet.api.compute import Machine
from poollet.api.core import WebhookConfiguration
from poollet.api.meta import Key, Object
from poollet.api.quotas import FORMER_SIZES, QUOTA_WEBHOOK, USED
from poollet.api.snapshots import MachineSnapshot
from poollet.api.storage import Volume, VolumeSnapshot
from poollet.base.addresses import address_towards
from poollet.base.http import listening
from poollet.base.options import Endpoint
from poollet.base.tasks import in_thread
from poollet.controller.framework.cluster import Cluster
from poollet.controller.quotas.accounts import Accounts
from poollet.controller.quotas.usage import OverQuota, limits_of, spelled
from poollet.kube.client import named
from poollet.kube.errors import ApiError
from poollet.serving.tls import passing_tls

_ALL_NAMESPACES = ""  # in the queue, it stands for the registration
_REGISTER_AGAIN = 60.0  # seconds; someone may have deleted it
_REGISTRATION = Key("", QUOTA_WEBHOOK)
_CHANGES_USE: dict[type[Object], tuple[str, ...]] = {
    Machine: ("machineClassRef", "volumes"),
    Volume: ("resources",),
    MachineSnapshot: (),
    VolumeSnapshot: (),
}
_COUNTED = {kind.PLURAL: kind for kind in _CHANGES_USE}


class _Resource(msgspec.Struct):
    resource: str


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    resource: _Resource
    object: dict[str, Any]
    old_object: dict[str, Any] | None = None
    dry_run: bool = False


class _Review(msgspec.Struct):
    request: _Request


class Quotas:
    """Serves and registers the admission webhook, and reports usage."""

    def __init__(self, cluster: Cluster, address: Endpoint | None) -> None:
        self._kube = cluster.kube
        self._address = address
        self._serving = cluster.resources
        self._client_config: dict[str, str] = {}
        self._registered: list[str] | None = None
        self._wake = cluster.for_keys("quota", self._reconcile, workers=1).wake
        self._accounts = Accounts(cluster, self._wake)
        self._wake(_ALL_NAMESPACES)

    async def _reconcile(self, namespace: str) -> float | None:
        limited = self._accounts.limited_namespaces()
        if namespace == _ALL_NAMESPACES:
            await self._register(limited)
            return _REGISTER_AGAIN if limited else None
        if limited != self._registered:
            await self._register(limited)
            self._wake(_ALL_NAMESPACES)
        await self._report_use(namespace)
        return None

    async def _register(self, namespaces: list[str]) -> None:
        if namespaces:
            if not self._client_config:
                self._client_config = await self._serve()
            webhooks = [_webhook(kind, namespaces, self._client_config) for kind in _CHANGES_USE]
            wanted = WebhookConfiguration(metadata=named(_REGISTRATION), webhooks=webhooks)
            await self._kube.apply(wanted, "poollet-controller")
        elif left_over := await self._kube.get(WebhookConfiguration, _REGISTRATION):
            await self._kube.delete(left_over)
        self._registered = namespaces

    async def _report_use(self, namespace: str) -> None:
        used = self._accounts.used_in(namespace)
        former = self._accounts.former_sizes_in(namespace)
        for quota in self._accounts.quotas_in(namespace):
            limits = limits_of([quota])
            notes = {
                USED: ",".join(f"{name}={spelled(name, used[name])}" for name in limits) or None,
                FORMER_SIZES: former if limits else None,
            }
            if any(quota.metadata.annotations.get(key) != text for key, text in notes.items()):
                await self._kube.patch(quota, {"metadata": {"annotations": notes}})

    async def _serve(self) -> dict[str, str]:
        """Gives how the API server is to reach us."""
        address = self._address or Endpoint("", 0)
        host = address.host or await in_thread(address_towards, self._kube.transport.server)
        tls = await in_thread(passing_tls, host)
        # Only the API server learns the path, so no one else can use up a quota by false requests.
        path = f"/{secrets.token_urlsafe()}"
        server = listening(
            [web.post(path, self._review)],
            Endpoint(host, address.port),
            "--quota-address",
            tls.context,
        )
        bound = await self._serving.enter_async_context(server)
        authority = base64.b64encode(tls.certificate_pem.encode()).decode()
        return {"url": f"https://{Endpoint(host, bound.port)}{path}", "caBundle": authority}

    async def _review(self, call: web.Request) -> web.Response:
        request = msgspec.json.decode(await call.content.read(), type=_Review).request
        kind: Any = _COUNTED[request.resource.resource]
        new = msgspec.convert(request.object, kind)
        old = msgspec.convert(request.old_object, kind) if request.old_object else None
        answer: dict[str, object] = {"uid": request.uid, "allowed": True}
        try:
            await self._accounts.admit(new, old, is_dry_run=request.dry_run)
        except (OverQuota, ApiError) as refusal:
            answer |= {"allowed": False, "status": {"code": 403, "message": str(refusal)}}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(review | {"response": answer})


def _webhook(
    kind: type[Object], namespaces: list[str], client_config: dict[str, str]
) -> dict[str, Any]:
    changes = [f"object.?spec.?{name} != oldObject.?spec.?{name}" for name in _CHANGES_USE[kind]]
    limited = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
    return {
        "name": f"{kind.PLURAL}.quota.poollet.dev",
        "clientConfig": client_config,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": "Fail",
        "namespaceSelector": {"matchExpressions": [limited]},
        "rules": [
            {
                "apiGroups": [kind.group()],
                "apiVersions": ["*"],
                "operations": ["CREATE", "UPDATE"],
                "resources": [kind.PLURAL],
            }
        ],
        # So that agents can go on, and guests be stopped or deleted, while no controller runs.
        "matchConditions": [
            {"name": "changes-use", "expression": " || ".join(["oldObject == null", *changes])}
        ],
    }
