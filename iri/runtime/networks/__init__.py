"""One file for each network plug-in."""

from collections.abc import Callable

from iri.base.errors import Fatal
from iri.runtime.driver import Driver
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.networks.apinet import Apinet, ApinetClient
from iri.runtime.networks.bridge import Bridges
from iri.runtime.networks.isolated import Isolated
from iri.runtime.networks.providernet import ProviderNetworks
from iri.runtime.networks.tunnels import Tunnels
from iri.runtime.options import RuntimeOptions


def choose_network(
    options: RuntimeOptions,
    hypervisor: Hypervisor,
    apinet: ApinetClient | None,
    tunnels: Tunnels,
    wake: Callable[[str], None],
) -> Driver:
    match options.network_plugin:
        case "isolated":
            return Isolated()
        case "providernet":
            return ProviderNetworks(hypervisor)
        case "bridge":
            return Bridges(options, hypervisor, tunnels)
        case "apinet":
            if not (apinet and options.apinet_node_name):
                raise Fatal("the apinet plug-in needs --apinet-node-name and a kubeconfig")
            return Apinet(options.apinet_node_name, apinet, wake)
