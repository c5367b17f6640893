"""Tells, on each pool, which bridge Networks it may join. Other hosts tunnel only to those."""

from collections.abc import Hashable, Iterator

from iri.identity import bridge_of
from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.networks.peers import GRANTED_NETWORKS, claimed_networks, granted_networks
from poollet.api.operations.migrations import MachineMigration
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster


class NetworkGrants:
    """A pool keeps a grant for as long as it uses it, so that an orphan stays connected."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._networks = cluster.watch(Network)
        self._nics = cluster.watch(NetworkInterface)
        self._all = cluster.watch(Machine)
        self._machines = cluster.index(Machine, _terms_of)
        self._arriving = cluster.index(MachineMigration, _open_to)
        concerns = changes(lambda each: (each.pool, each.spec.network_interfaces))
        (
            cluster.for_kind(MachinePool, "network-grant", self._reconcile, changes(_concern))
            .watches(Machine, lambda machine: [Key("", machine.pool)], concerns)
            .watches(MachineMigration, lambda each: [Key("", name) for name in _open_to(each)])
            .watches(Network, self._pools_beside, changes(lambda each: each.uid))
            .watches(NetworkInterface, self._pools_with, changes(lambda each: each.network_key))
        )

    async def _reconcile(self, pool: MachinePool) -> None:
        arriving = (self._all.get(each.machine_key) for each in self._arriving[pool.name])
        machines = [*self._machines[pool.name], *filter(None, arriving)]
        needed = {name for machine in machines for name in self._bridges_of(machine)}
        granted = ",".join(sorted(needed | (granted_networks(pool) & claimed_networks(pool))))
        if pool.metadata.annotations.get(GRANTED_NETWORKS) != granted:
            await self._kube.patch(pool, {"metadata": {"annotations": {GRANTED_NETWORKS: granted}}})

    def _bridges_of(self, machine: Machine) -> Iterator[str]:
        for entry in machine.spec.network_interfaces:
            template = entry.ephemeral.network_interface_template if entry.ephemeral else None
            nic = self._nics.get(machine.neighbour(machine.object_name(entry))) or template
            if nic and (
                network := self._networks.get(machine.neighbour(nic.spec.network_ref.name))
            ):
                yield bridge_of(network.uid)

    def _pools_beside(self, network: Network) -> set[Key]:
        return {Key("", each.pool) for each in self._machines["in", network.key.namespace]}

    def _pools_with(self, nic: NetworkInterface) -> set[Key]:
        return {Key("", each.pool) for each in self._machines["lists", nic.key]}


def _terms_of(machine: Machine) -> list[Hashable]:
    if not machine.pool:
        return []
    names = map(machine.object_name, machine.spec.network_interfaces)
    nics = (("lists", machine.neighbour(name)) for name in names)
    return [machine.pool, ("in", machine.key.namespace), *nics]


def _open_to(migration: MachineMigration) -> list[str]:
    target = migration.status.target_pool
    return [target] if target and not migration.is_over else []


def _concern(pool: MachinePool) -> object:
    return claimed_networks(pool), pool.metadata.annotations.get(GRANTED_NETWORKS)
