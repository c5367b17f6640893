"""A NIC's Prefixes, and its state and addresses."""

from collections.abc import Iterator

from msgspec.structs import replace

from poollet.api.meta import timestamp
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import AddressSource, Network, NetworkInterface
from poollet.controller.devices.ephemeral import EPHEMERAL
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_network
from poollet.controller.framework.parents import Outcome, Parents, from_template
from poollet.kube.client import Scope

IN_USE = "poollet.dev/in-use"  # a finalizer, which used.py removes


class Nics:
    """The controller of NetworkInterfaces."""

    def __init__(self, cluster: Cluster) -> None:
        self._networks = cluster.watch(Network)
        on_network = cluster.index(NetworkInterface, by_network)
        nics = Parents(
            cluster, "nic", NetworkInterface, {Prefix: Scope()}, self._handle, mark=EPHEMERAL
        )
        nics.controller.watches(Network, lambda network: on_network.keys(network.key))

    async def _handle(self, nic: NetworkInterface, made: list[Prefix]) -> Outcome:
        prefixes = {each.name: each for each in prefixes_for(nic)}
        prefixes |= {each.name: each for each in made if each.name in prefixes}

        def known(source: AddressSource, name: str) -> str:
            prefix = prefixes.get(name)
            cut = prefix.spec.prefix if prefix and prefix.status.phase == "Allocated" else ""
            return source.value or cut or ""

        ips = [known(each, nic.prefix_name(n)) for n, each in enumerate(nic.spec.ips or ())]
        ranges = [known(each, _range_name(nic, n)) for n, each in enumerate(nic.spec.prefixes)]
        ready = self._networks.get(nic.network_key) and all(ips + ranges)
        state = "Available" if ready else "Pending"
        old = nic.status
        status = replace(
            old,
            state=state,
            last_state_transition_time=old.last_state_transition_time
            if state == old.state
            else timestamp(),
            ips=[ip.partition("/")[0] for ip in ips if ip],
            prefixes=list(filter(None, ranges)),
        )
        # The agent is about to claim a new NIC, and a write of ours would only get in its way.
        about_to_change = not all(prefix.uid for prefix in prefixes.values())
        return Outcome(list(prefixes.values()), None if about_to_change else status)


def prefixes_for(nic: NetworkInterface) -> Iterator[Prefix]:
    """The Prefixes that its ephemeral addresses and ranges ask for."""
    families = dict(enumerate(nic.spec.ip_families or ()))
    for index, source in enumerate(nic.spec.ips or ()):
        yield from _held(source, nic.prefix_name(index), families.get(index, ""))
    for index, source in enumerate(nic.spec.prefixes):
        yield from _held(source, _range_name(nic, index), family="")


def _held(source: AddressSource, name: str, family: str) -> Iterator[Prefix]:
    for prefix in prefix_from(source, name, family):
        yield replace(prefix, metadata=replace(prefix.metadata, finalizers=[IN_USE]))


def prefix_from(source: AddressSource, name: str, family: str) -> Iterator[Prefix]:
    template = source.ephemeral.prefix_template if source.ephemeral else None
    if template:
        spec = replace(template.spec, ip_family=template.spec.ip_family or family)
        yield Prefix(metadata=from_template(name, template.metadata), spec=spec)


def _range_name(nic: NetworkInterface, index: int) -> str:
    return f"{nic.name}-pf-{index}"
