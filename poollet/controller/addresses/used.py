"""Keeps a NIC's deleted Prefix, and so its address, for as long as a guest may have it."""

from collections.abc import Iterator

from poollet.api.compute import AGENT_FINALIZER, Machine
from poollet.api.ipam import Prefix
from poollet.api.meta import Key
from poollet.api.networking import NetworkInterface
from poollet.controller.addresses.nics import IN_USE, prefixes_for
from poollet.controller.cluster import Cluster
from poollet.kube.informer import Change, Index
from poollet.kube.writes import set_finalizer


class UsedAddresses:
    """Its keys are those of NICs, which may be gone."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._held: Index[Prefix] = Index(_nic_behind)
        self._users: Index[Machine] = Index(_nics_in_guest)
        self._wake = cluster.queue("used-addresses", self._reconcile).enqueue
        self._nics = cluster.watch(NetworkInterface, lambda c: self._wake(c.subject.key))
        cluster.watch(Prefix, self._prefix_changed)
        cluster.watch(Machine, self._machine_changed)

    async def _reconcile(self, key: Key) -> None:
        nic = self._nics.get(key)
        for prefix in self._held[key]:
            # An address that its NIC no longer asks for is replugged away, which shows nowhere.
            replaced = nic and not (
                prefix.is_controlled_by(nic) and prefix.name in (p.name for p in prefixes_for(nic))
            )
            if replaced or not self._users[key]:
                await set_finalizer(self._kube, prefix, IN_USE, held=False)

    def _prefix_changed(self, change: Change[Prefix]) -> None:
        self._held.update(change)
        for key in _nic_behind(change.subject):
            self._wake(key)

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._users.update(change)
        for machine in filter(None, (change.before, change.subject)):
            for key in filter(self._held.__getitem__, _nics_in_guest(machine)):
                self._wake(key)


def _nic_behind(prefix: Prefix) -> Iterator[Key]:
    if prefix.deleting and IN_USE in prefix.metadata.finalizers:
        yield prefix.neighbour(prefix.controller.name if prefix.controller else "")


def _nics_in_guest(machine: Machine) -> Iterator[Key]:
    if machine.status.machine_id and AGENT_FINALIZER in machine.metadata.finalizers:
        yield from (machine.neighbour(e.ref.name) for e in machine.status.network_interfaces)
