"""Kubernetes' own kinds, as far as we read them."""

from typing import Any

from poollet.api.conditions import Condition
from poollet.api.meta import Key, Object, Part


class Secret(Object):
    """Keys and passwords."""

    API_VERSION = "v1"
    PLURAL = "secrets"

    type: str = ""
    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return str(self)


class ConfigMap(Object):
    """Plain settings."""

    API_VERSION = "v1"
    PLURAL = "configmaps"

    data: dict[str, str] = {}


class Namespace(Object):
    """A tenant's part of the API."""

    API_VERSION = "v1"
    PLURAL = "namespaces"
    NAMESPACED = False


class Event(Object):
    """A notice about an object."""

    API_VERSION = "v1"
    PLURAL = "events"

    involved_object: dict[str, str] = {}
    type: str = ""
    reason: str = ""
    message: str = ""
    source: dict[str, str] = {}
    count: int = 0
    first_timestamp: str | None = None
    last_timestamp: str | None = None


class LeaseSpec(Part):
    """Who holds a Lease, and since when."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None


class Lease(Object):
    """A heartbeat, or a lock that expires."""

    API_VERSION = "coordination.k8s.io/v1"
    PLURAL = "leases"

    spec: LeaseSpec = LeaseSpec()


class CustomResourceDefinition(Object):
    """The definition of a kind."""

    API_VERSION = "apiextensions.k8s.io/v1"
    PLURAL = "customresourcedefinitions"
    NAMESPACED = False

    status: dict[str, Any] = {}


CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client"
CLIENT_USAGES = ["digital signature", "key encipherment", "client auth"]


class CsrSpec(Part):
    """The certificate that is asked for, and by whom."""

    request: bytes = b""
    signer_name: str = ""
    usages: list[str] = []
    username: str = ""
    groups: list[str] = []
    uid: str = ""
    extra: dict[str, list[str]] = {}


class CsrStatus(Part):
    """Whether a request is approved, and its certificate."""

    certificate: bytes = b""
    conditions: list[Condition] = []


class CertificateSigningRequest(Object):
    """A request for a client certificate."""

    API_VERSION = "certificates.k8s.io/v1"
    PLURAL = "certificatesigningrequests"
    NAMESPACED = False

    spec: CsrSpec = CsrSpec()
    status: CsrStatus = CsrStatus()


class QuotaSpec(Part):
    """A namespace's limits."""

    hard: dict[str, str] = {}


class QuotaStatus(Part):
    """What a namespace uses."""

    used: dict[str, str] = {}


class ResourceQuota(Object):
    """Limits on what a namespace may use."""

    API_VERSION = "v1"
    PLURAL = "resourcequotas"
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class WebhookConfiguration(Object):
    """The servers that the API asks before it stores an object."""

    API_VERSION = "admissionregistration.k8s.io/v1"
    PLURAL = "validatingwebhookconfigurations"
    KIND = "ValidatingWebhookConfiguration"
    NAMESPACED = False
    webhooks: list[dict[str, Any]] | None = None


# A ConfigMap in which the API server tells other servers which client certificates it accepts.
CLIENT_AUTHORITIES = Key("kube-system", "extension-apiserver-authentication")
