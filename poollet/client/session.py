"""A user's connection to the API, in one namespace."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from poollet.api.compute import Machine
from poollet.api.meta import Key, Object, metadata_of
from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.client.progress import ProgressOutput
from poollet.credentials.cluster_info import remembering_servers
from poollet.credentials.connect import connect
from poollet.kube.client import MERGE_PATCH, Kube, Scope, path_of

T = TypeVar("T", bound=Object)


@dataclass(frozen=True)
class Session:
    """What each command works with."""

    kube: Kube
    namespace: str
    kubeconfig: str  # as $KUBECONFIG would have it; empty in a pod
    progress: ProgressOutput

    def key(self, name: str) -> Key:
        """From NAME, or NAMESPACE/NAME."""
        given = Key.parse(name)
        if "/" in given.namespace:
            raise Fatal(f"{name[:80]!r} is neither NAME nor NAMESPACE/NAME")
        return Key(given.namespace or self.namespace, given.name)

    async def machine(self, name: str) -> Machine:
        key = self.key(name)
        if machine := await self.kube.get(Machine, key):
            return machine
        others, _ = await self.kube.list(metadata_of(Machine), Scope(key.namespace))
        hint = nearest(key.name, (each.name for each in others))
        raise Fatal(f"the API has no Machine {key}{hint}")

    async def edit(self, subject: T, patch: dict[str, Any]) -> T:
        """A merge patch. It does not mind other changes, but spares a successor of that name."""
        body = patch | {"metadata": patch.get("metadata", {}) | {"uid": subject.uid}}
        reply = await self.kube.transport.request(
            "PATCH", path_of(type(subject), subject.key), body=body, content_type=MERGE_PATCH
        )
        return msgspec.json.decode(reply, type=type(subject))

    async def is_under_ironcore(self) -> bool:
        """Only IronCore's own API server serves consoles."""
        served = await self.kube.transport.request("GET", f"/apis/{Machine.API_VERSION}")
        resources = msgspec.json.decode(served)["resources"]
        return any(each["name"] == "machines/exec" for each in resources)


@contextlib.asynccontextmanager
async def open_session(
    kubeconfig: str, namespace: str, progress: ProgressOutput
) -> AsyncIterator[Session]:
    """Without a namespace, it is that of the kubeconfig's context."""
    async with connect(kubeconfig) as kube, remembering_servers(kube):
        yield Session(kube, namespace or kube.transport.credentials.namespace, kubeconfig, progress)
