"""Gathers what a pool must offer a Machine: its class, images and Networks, and its spread."""

from collections.abc import Mapping
from typing import Any, TypeVar

from poollet.api.compute import Machine, MachinePool
from poollet.api.images import MachineImage
from poollet.api.meta import Key
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.profiles import PROFILE, MachineProfile, images_of
from poollet.controller.fleets.owners import Owners
from poollet.controller.framework.capacity import Capacity
from poollet.controller.framework.cluster import Cluster
from poollet.controller.scheduling.placement import Needs
from poollet.controller.scheduling.spreading import TopologySpread
from poollet.kube.informer import Informer

T = TypeVar("T", Network, NetworkInterface)


class Constraints:
    """Asks the caches for a Machine's `Needs`."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._capacity = cluster.shared(Capacity)
        self._owners = cluster.shared(Owners)
        self._pools = cluster.watch(MachinePool)
        self._profiles = cluster.watch(MachineProfile)
        self._images = cluster.watch(MachineImage)
        self._caches: dict[Any, Informer[Any]] = {
            kind: cluster.watch(kind) for kind in (Network, NetworkInterface)
        }

    async def of(self, machine: Machine, imagined: Mapping[str, str] = {}) -> Needs:
        """`imagined` has, by UID, other pools than their own for some of its fleet."""
        networks = await self._networks_of(machine)  # first, as nothing may wait afterwards
        profile = self._profiles.get(
            machine.neighbour(machine.metadata.annotations.get(PROFILE, ""))
        )
        resources = self._capacity.resources_of(machine)
        images = images_of(machine, profile)
        spread = self._spread_of(machine, imagined)
        return Needs(resources, images, spread, networks, self._images.objects)

    def _spread_of(self, machine: Machine, imagined: Mapping[str, str]) -> TopologySpread | None:
        owner = self._owners.owner_of(machine)
        if not (owner and owner.spec.spread):
            return None
        going_to = {**self._capacity.destinations(), **imagined}
        others = (
            (each, self._pools.get(Key("", going_to.get(each.uid, each.pool))))
            for each in self._owners.whole_fleet_of(owner)
        )
        return TopologySpread.around(machine, owner.spec.spread, others)

    async def _networks_of(self, machine: Machine) -> list[Network]:
        """One that does not exist yet can't count."""
        keys = set()
        for entry in machine.spec.network_interfaces:
            nic_key = machine.neighbour(machine.object_name(entry))
            if entry.network_name:
                keys.add(machine.neighbour(entry.network_name))
            elif nic := await self._get(NetworkInterface, nic_key):
                keys.add(nic.network_key)
        return list(filter(None, [await self._get(Network, key) for key in sorted(keys)]))

    async def _get(self, kind: type[T], key: Key) -> T | None:
        """It may have been made a moment before the Machine."""
        return self._caches[kind].get(key) or await self._kube.get(kind, key)
