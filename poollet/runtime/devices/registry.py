"""All drivers, by the names that Volumes and options call them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from iri.keys import OVN
from poollet.base.errors import Fatal
from poollet.runtime.devices.driver import Driver
from poollet.runtime.devices.nics.apinet import Apinet, ApinetClient
from poollet.runtime.devices.nics.bridged import BridgedNics
from poollet.runtime.devices.nics.isolated import Isolated
from poollet.runtime.devices.nics.lan import LanNics
from poollet.runtime.devices.nics.providernet import ProviderNetworks
from poollet.runtime.devices.volumes.ceph import CephVolumes
from poollet.runtime.devices.volumes.remote import RemoteVolumes
from poollet.runtime.host.survey import Host
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.jobs import Jobs
from poollet.runtime.model.record import Record
from poollet.runtime.networks.firewall import Firewall
from poollet.runtime.networks.host_networks import HostNetworks
from poollet.runtime.networks.tunnels import Tunnels
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.tenants.tenants import Tenants


def volume_drivers(
    options: RuntimeOptions, hypervisor: Hypervisor, jobs: Jobs, firewall: Firewall
) -> dict[str, RemoteVolumes]:
    """By the name in a Volume's `status.access.driver`."""
    return {"ceph": CephVolumes(options, hypervisor, jobs, firewall)}


class NicParts(NamedTuple):
    """What the network plug-ins work with."""

    hypervisor: Hypervisor
    networks: HostNetworks
    tunnels: Tunnels
    firewall: Firewall
    tenants: Tenants
    apinet: ApinetClient | None
    wake: Callable[[str], None]
    records: Callable[[], Iterable[Record]]
    host: Callable[[], Host]


def nic_drivers(options: RuntimeOptions, parts: NicParts) -> dict[str, Driver]:
    """By the name of the plug-in. All are there, since a NIC keeps the one that made it."""
    if "apinet" in options.network_plugins and not (parts.apinet and options.apinet_node_name):
        raise Fatal("the apinet plug-in needs --apinet-node-name and a kubeconfig")
    hypervisor, firewall = parts.hypervisor, parts.firewall
    always: dict[str, Driver] = {
        "isolated": Isolated(firewall, parts.host),
        "providernet": ProviderNetworks(hypervisor, firewall),
        "bridge": BridgedNics(
            options, hypervisor, firewall, parts.networks, parts.tunnels, parts.tenants
        ),
        "lan": LanNics(options, hypervisor, firewall),
        "apinet": Apinet(options.apinet_node_name, parts.apinet, parts.wake),
    }
    return _WithOvnOnDemand(always, parts)


class _WithOvnOnDemand(dict[str, Driver]):
    def __init__(self, others: dict[str, Driver], parts: NicParts) -> None:
        super().__init__(others)
        self._parts = parts

    def __missing__(self, name: str) -> Driver:
        if name != OVN:
            raise KeyError(name)
        from poollet.runtime.devices.nics.ovn import OvnNics

        return self.setdefault(name, OvnNics(self._parts.records, self._parts.firewall))
