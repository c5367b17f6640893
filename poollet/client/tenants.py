"""Makes a tenant: a namespace, its rights, its quota and a kubeconfig."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from iri.images import parse_image, shown
from poollet.api.compute import Machine
from poollet.api.core import Namespace, QuotaSpec, ResourceQuota
from poollet.api.meta import DNS_LABEL, Key, ObjectMeta
from poollet.api.quotas import LIMITED, USED, IronCoreQuota
from poollet.api.tenants import SHARED_IMAGES, TENANT, TENANTS_SUBNETS, is_tenant, shared_images
from poollet.base.errors import Fatal
from poollet.base.tasks import in_thread
from poollet.client.launching import networks
from poollet.client.launching.subnets import subnets_for
from poollet.client.session import Session
from poollet.client.waiting import Pending, follow
from poollet.credentials.cluster_info import ClusterInfo
from poollet.credentials.current_context import current_context, read_sources
from poollet.credentials.kubeconfig import kubeconfig, with_servers
from poollet.kube.client import named
from poollet.manifests.users import TENANT_ACCOUNT, tenant_rights, user_roles

_MANAGER = "poollet-tenant"
_QUOTA = "poollet"
MACHINES = f"count/{Machine.PLURAL}.{Machine.group()}"
_TIME_TO_HOLD = 60  # seconds


class Terms(NamedTuple):
    """What a tenant gets. Whatever is empty stays as it is."""

    limits: Mapping[str, str]
    share: Sequence[str] = ()
    unshare: Sequence[str] = ()
    subnets: Sequence[str] = ()


async def create_tenant(
    session: Session, name: str, terms: Terms, lifetime: float, server: str
) -> dict[str, Any]:
    """Gives its kubeconfig. For a tenant that exists, it sets those terms and gives another."""
    if not DNS_LABEL.fullmatch(name):
        raise Fatal(f"{name[:80]!r} can't name a tenant: use up to 63 of a-z, 0-9 and -")
    cluster = await _cluster_entry(session, server)
    kube = session.kube
    existing = await kube.get(Namespace, Key("", name))
    if existing and not is_tenant(existing):
        raise Fatal(
            f"the namespace {name} exists, and is no tenant's: "
            f"to hand over all that is in it, label it {TENANT}=true"
        )
    before = existing or Namespace(metadata=ObjectMeta(name=name))
    notes = {
        SHARED_IMAGES: " ".join(_images_after(before, terms)),
        TENANTS_SUBNETS: " ".join(map(str, await subnets_for(session, before, terms.subnets))),
    }
    wanted = Namespace(metadata=ObjectMeta(name=name, labels={TENANT: "true"}, annotations=notes))
    namespace = await kube.apply(wanted, _MANAGER)
    await kube.install(user_roles(), _MANAGER)
    for each in await networks.default_network(session, name):
        await kube.create(each)
    if terms.limits:
        await _set_quota(session, name, terms.limits)
    # Last, so that the tenant can do nothing before the quota holds.
    await kube.install(tenant_rights(namespace), _MANAGER)
    token, end = await account_token(session, name, TENANT_ACCOUNT, lifetime)
    session.progress.print(f"the kubeconfig of tenant {name} is good until {end}")
    config = kubeconfig(cluster, {"token": token})
    config["contexts"][0]["context"]["namespace"] = name
    return config


def _images_after(namespace: Namespace, terms: Terms) -> list[str]:
    shared = shared_images(namespace)
    for pattern in terms.unshare:
        if pattern not in shared:
            raise Fatal(
                f"--unshare {shown(pattern)[:80]!r}: it has only {', '.join(shared) or 'none'}"
            )
    for pattern in terms.share:
        if not re.fullmatch(r"[^\s*]*\*", pattern):
            parse_image(pattern)
    return [each for each in dict.fromkeys([*shared, *terms.share]) if each not in terms.unshare]


async def _set_quota(session: Session, namespace: str, limits: Mapping[str, str]) -> None:
    is_ironcore = await session.is_under_ironcore()
    kind = IronCoreQuota if is_ironcore else ResourceQuota
    key = Key(namespace, _QUOTA)
    before = await session.kube.get(kind, key)
    hard = {**(before.spec.hard if before else {}), **limits}
    made = await session.kube.apply(kind(metadata=named(key), spec=QuotaSpec(hard=hard)), _MANAGER)

    async def check(quota: ResourceQuota) -> Pending | None:
        reported = quota.metadata.annotations.get(USED, "")
        ours = [] if is_ironcore else [name for name in hard if name in LIMITED]
        holds = hard.keys() <= quota.status.used.keys() and all(name in reported for name in ours)
        return None if holds else Pending("waiting for the controller to enforce the quota")

    await follow(session, made, check, _TIME_TO_HOLD, namespace)


async def account_token(
    session: Session, namespace: str, account: str, lifetime: float
) -> tuple[str, str]:
    """Gives it, and when it ends."""
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
    request = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": int(lifetime)},
    }
    reply = await session.kube.transport.request("POST", path, body=request)
    status = msgspec.json.decode(reply)["status"]
    return status["token"], status["expirationTimestamp"]


async def _cluster_entry(session: Session, server: str) -> dict[str, Any]:
    """Ours, but with an address that other computers can reach, if the cluster has told one."""
    if server and not server.startswith("https://"):
        raise Fatal("--server must start with https://")
    if not session.kubeconfig:
        raise Fatal("give --kubeconfig, whose server and authority the tenant gets too")
    sources = await in_thread(read_sources, session.kubeconfig)
    entry: dict[str, Any] = msgspec.to_builtins(current_context(sources).cluster)
    published = await ClusterInfo.read(session.kube)
    if not server and urlsplit(entry["server"]).hostname in ("127.0.0.1", "::1", "localhost"):
        server = published.server
    if server:
        entry["server"] = server
    return with_servers(entry, published.servers)
