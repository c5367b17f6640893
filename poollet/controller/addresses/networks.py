"""Gives each Network a provider ID, whose number keeps it apart from others between hosts."""

from msgspec.structs import replace

from iri.identity import LAST_NETWORK_NUMBER, NUMBERED, first_network_number
from poollet.api.networks.networking import Network, PeeringStatus
from poollet.controller.framework.cluster import Cluster
from poollet.kube.writes import write_status


class Networks:
    """The controller of Networks' provider IDs."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._by_id = cluster.index(Network, _by_provider_id)
        cluster.for_kind(Network, "network", self._reconcile, workers=1).watches(
            Network, lambda network: self._by_id.keys(network.spec.provider_id)
        )

    async def _reconcile(self, network: Network) -> None:
        if network.deleting:
            return
        if not network.spec.provider_id or self._has_anothers_number(network):
            number = first_network_number(network.uid)
            while self._by_id[f"{NUMBERED}{number}"]:
                number = number % LAST_NETWORK_NUMBER + 1
            patch = {"spec": {"providerID": f"{NUMBERED}{number}"}}
            network = await self._kube.patch(network, patch)
        status = replace(network.status, state="Available")
        if network.spec.provider_id.startswith(NUMBERED) and not network.is_on_ovn:
            refused = [PeeringStatus(name=p.name, state="Error") for p in network.spec.peerings]
            status = replace(status, peerings=refused)
            if refused and refused != network.status.peerings:
                message = "its peerings have no effect: only Networks of the ovn plug-in can peer"
                self._events.record(network, "PeeringUnsupported", message, warning=True)
        await write_status(self._kube, network, status)

    def _has_anothers_number(self, network: Network) -> bool:
        """As a copy of its manifest has. It stays with the UID that gives it, else the oldest."""

        def right(each: Network) -> tuple[object, ...]:
            derived = each.spec.provider_id == f"{NUMBERED}{first_network_number(each.uid)}"
            return not derived, each.metadata.creation_timestamp, each.key

        rivals = self._by_id[network.spec.provider_id]
        numbered = network.spec.provider_id.startswith(NUMBERED)
        return numbered and min(rivals, key=right, default=network).uid != network.uid


def _by_provider_id(network: Network) -> list[str]:
    return [network.spec.provider_id] if network.spec.provider_id else []
