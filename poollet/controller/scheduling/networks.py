"""Finds the Networks that a Machine's NICs are on."""

from collections.abc import Callable
from typing import Any, TypeVar

from poollet.api.compute import Machine
from poollet.api.meta import Key
from poollet.api.networking import Network, NetworkInterface
from poollet.controller.cluster import Cluster
from poollet.kube.informer import Change, Informer

T = TypeVar("T", Network, NetworkInterface)


class MachineNetworks:
    """`changed` is called when a Network's settings may let a Machine go elsewhere."""

    def __init__(self, cluster: Cluster, changed: Callable[[], None] = lambda: None) -> None:
        def network_changed(change: Change[Network]) -> None:
            before = change.before.metadata.annotations if change.before else None
            if change.what != "present" or before != change.subject.metadata.annotations:
                changed()

        self._kube = cluster.kube
        self._caches: dict[Any, Informer[Any]] = {
            Network: cluster.watch(Network, network_changed),
            NetworkInterface: cluster.watch(NetworkInterface),
        }

    async def of(self, machine: Machine) -> list[Network]:
        """One that does not exist yet can't count."""
        keys = set()
        for entry in machine.spec.network_interfaces:
            if entry.ephemeral and (template := entry.ephemeral.network_interface_template):
                keys.add(machine.neighbour(template.spec.network_ref.name))
            elif nic := await self._get(
                NetworkInterface, machine.neighbour(machine.object_name(entry))
            ):
                keys.add(nic.network_key)
        return list(filter(None, [await self._get(Network, key) for key in sorted(keys)]))

    async def _get(self, kind: type[T], key: Key) -> T | None:
        """It may have been made a moment before the Machine."""
        return self._caches[kind].get(key) or await self._kube.get(kind, key)
