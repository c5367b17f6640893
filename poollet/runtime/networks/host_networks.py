"""Keeps each of the host's networks as it should be, and reports which are in use."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable

from iri.keys import MACHINE_NAMESPACE
from poollet.base.tasks import in_thread
from poollet.base.work_queue import WorkQueue
from poollet.runtime.model.record import Record
from poollet.runtime.networks import netlink
from poollet.runtime.options import RuntimeOptions


class HostNetwork(ABC):
    """Something on the host that NICs share, and that can break or change while they use it."""

    name: str

    @abstractmethod
    async def reconcile(self) -> float | None:
        """Mends what differs. Gives the seconds after which to look again, if it needs that."""


class HostNetworks:
    """The loop that reconciles them."""

    def __init__(self) -> None:
        self.kept: dict[str, HostNetwork] = {}
        self.changing = asyncio.Lock()  # one at a time, or two could take the same subnet
        self.queue = WorkQueue("network", self._reconcile, workers=2)

    def keep(self, network: HostNetwork) -> None:
        """Has it reconciled soon, and from then on as often as it asks."""
        self.kept[network.name] = network
        self.queue.enqueue(network.name)

    def forget(self, network: HostNetwork) -> None:
        self.kept.pop(network.name, None)

    async def _reconcile(self, name: str) -> float | None:
        if name not in self.kept:
            return None
        return await self.kept[name].reconcile()


def addresses_by_namespace(records: Iterable[Record]) -> dict[str, list[str]]:
    """Also those of NICs that are leaving, since a guest may still have them."""
    found = defaultdict(set)
    for record in records:
        for ip in (ip for each in record.devices if each.kind == "nic" for ip in each.nic.ips):
            found[record.labels.get(MACHINE_NAMESPACE, "")].add(ip)
    return {namespace: sorted(ips) for namespace, ips in found.items()}


async def networks_on_offer(options: RuntimeOptions) -> list[str]:
    offered = list(options.network_plugins)
    for entry in options.open_lan:
        if await in_thread(netlink.is_bridge, re.split("[/:]", entry)[0]):
            offered.append(f"lan:{entry}")
    return offered
