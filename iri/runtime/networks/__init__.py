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


def network_plugins(
    options: RuntimeOptions,
    hypervisor: Hypervisor,
    apinet: ApinetClient | None,
    tunnels: Tunnels,
    wake: Callable[[str], None],
) -> dict[str, Driver]:
    """All of them, since a NIC keeps the one that made it, whatever the options say later."""
    if options.network_plugin == "apinet" and not (apinet and options.apinet_node_name):
        raise Fatal("the apinet plug-in needs --apinet-node-name and a kubeconfig")
    return {
        "isolated": Isolated(),
        "providernet": ProviderNetworks(hypervisor),
        "bridge": Bridges(options, hypervisor, tunnels),
        "apinet": Apinet(options.apinet_node_name, apinet, wake),
    }
