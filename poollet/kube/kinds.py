"""Whether a kind itself is served, or is being deleted."""

import contextlib

import msgspec

from poollet.api.core import CustomResourceDefinition, Namespace
from poollet.api.meta import Key, Object
from poollet.base.retries import keep_trying
from poollet.kube.client import Kube, Scope
from poollet.kube.errors import ApiError, Denied, NotServed

_ASK_AGAIN = 30.0  # seconds


class _Resource(msgspec.Struct):
    name: str
    verbs: list[str]


class _Discovery(msgspec.Struct):
    resources: list[_Resource]


def crd_name(kind: type[Object]) -> str:
    return f"{kind.PLURAL}.{kind.group()}"


async def until_readable(kube: Kube, kind: type[Object], scope: Scope | None = None) -> None:
    """IronCore's role can't read our kinds, and an older cluster lacks them. Neither is a fault."""

    def backoff_after(error: ApiError) -> float:
        return _ASK_AGAIN if isinstance(error, Denied | NotServed) else 1

    async def read() -> None:
        await (kube.list(kind, scope) if scope else kube.version_of(kind))

    await keep_trying(read, ApiError, backoff_after)


async def is_namespace_going(kube: Kube, name: str) -> bool:
    """Its objects are then deleted in any order. IronCore's role for a host can't tell."""
    with contextlib.suppress(Denied):
        namespace = await kube.get(Namespace, Key("", name))
        return namespace is not None and namespace.deleting
    return False


async def is_kind_going(kube: Kube, kind: type[Object]) -> bool:
    """Deleting a CRD deletes all its objects, and a slip like that must not end guests or data."""
    try:
        if crd := await kube.get(CustomResourceDefinition, Key("", crd_name(kind))):
            return crd.deleting
    except Denied:  # IronCore's role can't read CRDs
        pass
    # While a CRD is being deleted, discovery lists no way to create its objects.
    body = await kube.transport.request("GET", f"/apis/{kind.API_VERSION}")
    resources = msgspec.json.decode(body, type=_Discovery).resources
    return not any(each.name == kind.PLURAL and "create" in each.verbs for each in resources)
