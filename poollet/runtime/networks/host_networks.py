"""Keeps each of the host's networks as it should be."""

import asyncio
from abc import ABC, abstractmethod

from poollet.base.work_queue import WorkQueue


class HostNetwork(ABC):
    """Something on the host that NICs share, and that can break or change while they use it."""

    name: str

    @abstractmethod
    async def reconcile(self) -> float | None:
        """Mends what differs. Gives the seconds after which to look again, if it needs that."""


class HostNetworks:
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
