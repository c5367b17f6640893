"""Keeps a NIC's deleted Prefix, and so its address, for as long as a guest may have it."""

from collections.abc import Iterator

from poollet.api.compute import AGENT_FINALIZER, Machine
from poollet.api.meta import Key
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import NetworkInterface
from poollet.controller.addresses.nics import IN_USE, prefixes_for
from poollet.controller.framework.cluster import Cluster
from poollet.kube.writes import set_finalizer


class UsedAddresses:
    """Its keys are those of NICs, which may be gone."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._held = cluster.index(Prefix, _nic_behind)
        self._users = cluster.index(Machine, _nics_in_guest)
        self._nics = cluster.watch(NetworkInterface)
        (
            cluster.for_keys("used-addresses", self._reconcile)
            .watches(NetworkInterface, lambda nic: [nic.key])
            .watches(Prefix, _nic_behind)
            .watches(Machine, lambda machine: filter(self._held.keys, _nics_in_guest(machine)))
        )

    async def _reconcile(self, key: Key) -> None:
        nic = self._nics.get(key)
        for prefix in self._held[key]:
            # An address that its NIC no longer asks for is replugged away, which shows nowhere.
            replaced = nic and not (
                prefix.is_controlled_by(nic) and prefix.name in (p.name for p in prefixes_for(nic))
            )
            if replaced or not self._users[key]:
                await set_finalizer(self._kube, prefix, IN_USE, held=False)


def _nic_behind(prefix: Prefix) -> Iterator[Key]:
    if prefix.deleting and IN_USE in prefix.metadata.finalizers:
        yield prefix.neighbour(prefix.controller.name if prefix.controller else "")


def _nics_in_guest(machine: Machine) -> Iterator[Key]:
    if machine.status.machine_id and AGENT_FINALIZER in machine.metadata.finalizers:
        yield from (machine.neighbour(e.ref.name) for e in machine.status.network_interfaces)
