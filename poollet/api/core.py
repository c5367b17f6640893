"""Kubernetes' own kinds, as far as we read them."""

from typing import Any

from poollet.api.conditions import Condition
from poollet.api.meta import Key, Object, Part


class Secret(Object):
    API_VERSION = "v1"
    PLURAL = "secrets"

    type: str = ""
    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return str(self)


class ConfigMap(Object):
    API_VERSION = "v1"
    PLURAL = "configmaps"

    data: dict[str, str] = {}


class Namespace(Object):
    API_VERSION = "v1"
    PLURAL = "namespaces"
    NAMESPACED = False


class Event(Object):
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
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None


class Lease(Object):
    API_VERSION = "coordination.k8s.io/v1"
    PLURAL = "leases"

    spec: LeaseSpec = LeaseSpec()


class CustomResourceDefinition(Object):
    API_VERSION = "apiextensions.k8s.io/v1"
    PLURAL = "customresourcedefinitions"
    NAMESPACED = False

    status: dict[str, Any] = {}


CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client"
CLIENT_USAGES = ["digital signature", "key encipherment", "client auth"]


class CsrSpec(Part):
    request: bytes = b""
    signer_name: str = ""
    usages: list[str] = []
    username: str = ""
    groups: list[str] = []


class CsrStatus(Part):
    certificate: bytes = b""
    conditions: list[Condition] = []


class CertificateSigningRequest(Object):
    API_VERSION = "certificates.k8s.io/v1"
    PLURAL = "certificatesigningrequests"
    NAMESPACED = False

    spec: CsrSpec = CsrSpec()
    status: CsrStatus = CsrStatus()


class QuotaSpec(Part):
    hard: dict[str, str] = {}


class QuotaStatus(Part):
    used: dict[str, str] = {}


class ResourceQuota(Object):
    API_VERSION = "v1"
    PLURAL = "resourcequotas"
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class WebhookConfiguration(Object):
    API_VERSION = "admissionregistration.k8s.io/v1"
    PLURAL = "validatingwebhookconfigurations"
    KIND = "ValidatingWebhookConfiguration"
    NAMESPACED = False
    webhooks: list[dict[str, Any]] | None = None


# A ConfigMap in which the API server tells other servers which client certificates it accepts.
CLIENT_AUTHORITIES = Key("kube-system", "extension-apiserver-authentication")
