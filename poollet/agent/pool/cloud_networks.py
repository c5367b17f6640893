"""Waits for the cluster to have OVN. Until then, nothing of that is loaded."""

import asyncio

from poollet.api.compute import OVN_SETTINGS
from poollet.api.core import ConfigMap
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import watching
from poollet.kube.kinds import until_readable


async def until_cluster_has_ovn(kube: Kube) -> None:
    only = Scope.only(OVN_SETTINGS)
    await until_readable(kube, ConfigMap, only)
    found = asyncio.Event()
    async with watching(kube, ConfigMap, lambda _: found.set(), only):
        await found.wait()
