"""What a cluster tells everyone of itself, and how clients come to know all its API servers."""

import asyncio
import contextlib
import hashlib
from base64 import b64decode
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import structlog
import yaml

from poollet.api.core import ConfigMap
from poollet.api.meta import Key
from poollet.base.errors import describe
from poollet.base.files import cache_dir, make_dir, write_file
from poollet.base.tasks import background, in_thread
from poollet.credentials.kubeconfig import cluster_entry, servers_in
from poollet.kube.client import Kube, Scope, named
from poollet.kube.errors import ApiError, Forbidden
from poollet.kube.informer import watching

log = structlog.get_logger()

CLUSTER_INFO = Key("kube-public", "cluster-info")  # as kubeadm has it


class ClusterInfo(NamedTuple):
    """The ConfigMap of that name, as far as it can be read."""

    server: str = ""
    authorities: bytes = b""
    servers: Sequence[str] = ()  # if the control plane has members
    # Only the embedded control plane has one. Each reset or restore raises it.
    epoch: int | None = None

    @classmethod
    def of(cls, published: ConfigMap | None) -> Self:
        data = published.data if published else {}
        with contextlib.suppress(LookupError, TypeError, ValueError, yaml.YAMLError):
            entry = yaml.safe_load(data["kubeconfig"])["clusters"][0]["cluster"]
            return cls(
                str(entry["server"]),
                b64decode(entry["certificate-authority-data"]),
                servers_in(entry.get("extensions", ())),
                int(data["epoch"]) if "epoch" in data else None,
            )
        return cls()

    @classmethod
    async def read(cls, kube: Kube) -> Self:
        try:
            return cls.of(await kube.get(ConfigMap, CLUSTER_INFO))
        except Forbidden:
            return cls()

    async def publish(self, kube: Kube) -> None:
        entry = cluster_entry(self.server, self.authorities, self.servers)
        data = {"kubeconfig": yaml.safe_dump({"clusters": [{"name": "", "cluster": entry}]})}
        if self.epoch is not None:
            data["epoch"] = str(self.epoch)
        await kube.apply(ConfigMap(metadata=named(CLUSTER_INFO), data=data), "poollet")


async def follow_servers(kube: Kube, remember: Callable[[Sequence[str]], Awaitable[None]]) -> None:
    """For a daemon. It has `remember` store each change."""
    while not await _is_embedded(kube):
        await asyncio.sleep(60 if kube.transport.answers else 1)
    changed = asyncio.Event()
    async with watching(
        kube, ConfigMap, lambda _: changed.set(), Scope.only(CLUSTER_INFO)
    ) as cache:
        while await changed.wait():
            changed.clear()
            if _learn(kube, servers := ClusterInfo.of(cache.get(CLUSTER_INFO)).servers):
                try:
                    await remember(servers)
                except OSError as error:
                    log.warning("can't store the API servers' addresses", cause=describe(error))


@contextlib.asynccontextmanager
async def remembering_servers(kube: Kube) -> AsyncIterator[None]:
    """For a command. A user's kubeconfig may be older than the members, and is not ours to edit."""
    credentials = kube.transport.credentials
    cluster = credentials.server.encode() + (credentials.pem.authority if credentials.pem else b"")
    file = cache_dir() / "servers" / hashlib.sha256(cluster).hexdigest()[:32]
    with contextlib.suppress(OSError):
        _learn(kube, [*credentials.other_servers, *(await in_thread(file.read_text)).split()])
    is_done = asyncio.Event()

    async def refresh() -> None:
        with contextlib.suppress(ApiError, OSError):
            if _learn(kube, servers := (await ClusterInfo.read(kube)).servers):
                await in_thread(make_dir, file.parent)
                await in_thread(write_file, file, " ".join(servers).encode())
        is_done.set()

    async with background(refresh()):
        yield
        await is_done.wait()


def _learn(kube: Kube, servers: Sequence[str]) -> bool:
    """Whether they are news."""
    known = kube.transport.credentials
    if not servers or set(servers) == set(known.other_servers):
        return False
    kube.transport.credentials = replace(known, other_servers=tuple(servers))
    return True


async def _is_embedded(kube: Kube) -> bool:
    with contextlib.suppress(ApiError):
        return (await ClusterInfo.read(kube)).epoch is not None
    return False
