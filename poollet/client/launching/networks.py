"""A namespace's default Network, and a Machine's NIC on a Network."""

import contextlib
import ipaddress
from collections.abc import Sequence

from msgspec.structs import replace

from iri import keys
from poollet.api.compute import EphemeralNic, NicEntry
from poollet.api.meta import Key, Object, Ref
from poollet.api.networks import ipam, networking
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network
from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.client.launching.subnets import free_subnet
from poollet.client.session import Session
from poollet.kube.client import Scope, named

DEFAULT = "default"
_HOW_TO_MAKE = ": `poollet launch --network NAME --subnet CIDR` makes one"


async def default_network(session: Session, namespace: str) -> list[Object]:
    return await new_network(session, Key(namespace, DEFAULT))


async def new_network(session: Session, key: Key, subnet: str = "") -> list[Object]:
    """Those of its objects that are missing. Its Prefix has its name."""
    network = await session.kube.get(Network, key)
    prefix = await session.kube.get(Prefix, key)
    if subnet and (network or prefix):
        raise Fatal(f"--subnet is for a new Network, and {network or prefix} exists")
    if network:
        return []
    is_ironcore = await session.is_under_ironcore()
    # IronCore's hosts have a plug-in for its own networks.
    settings = {} if is_ironcore else {keys.PLUGIN: "bridge", keys.NAT: "true"}
    if prefix:
        return [Network(metadata=named(key, annotations=settings))]
    addresses = _checked(subnet) if subnet else await free_subnet(session, key.namespace)
    if is_ironcore:
        # It would hand out the subnet's first address and the gateway's too.
        settings[keys.SUBNETS] = str(addresses)
        _, addresses = addresses.subnets()
    spec = ipam.PrefixSpec(ip_family="IPv4", prefix=str(addresses))
    return [
        Prefix(metadata=named(key), spec=spec),
        Network(metadata=named(key, annotations=settings)),
    ]


async def nic_on(
    session: Session, network: Key, coming: Sequence[Object], name: str = "eth0"
) -> NicEntry:
    """It gets an address from the Prefix with the Network's name, if there is one."""

    async def find(kind: type[Object]) -> Object | None:
        new = (each for each in coming if isinstance(each, kind) and each.key == network)
        return next(new, None) or await session.kube.get(kind, network)

    found = await find(Network)
    if not found:
        others, _ = await session.kube.list(Network, Scope(network.namespace))
        hint = nearest(network.name, (each.name for each in others))
        raise Fatal(f"there is no Network {network}{hint or _HOW_TO_MAKE}")
    ref = Ref(name=network.name)
    spec = networking.NetworkInterfaceSpec(network_ref=ref)
    prefix = await find(Prefix)
    if isinstance(prefix, Prefix):
        family = "IPv6" if ":" in (prefix.spec.prefix or "") else prefix.spec.ip_family or "IPv4"
        length = 128 if family == "IPv6" else 32
        cut = ipam.PrefixSpec(ip_family=family, prefix_length=length, parent_ref=ref)
        source = networking.EphemeralPrefix(prefix_template=ipam.PrefixTemplate(spec=cut))
        spec = replace(spec, ip_families=[family], ips=[networking.AddressSource(ephemeral=source)])
    elif found.metadata.annotations.get(keys.PLUGIN) in ("bridge", keys.OVN):
        raise Fatal(f"{found} needs a Prefix of its name to give addresses from")
    return nic_entry(name, spec)


async def nic_making_default(
    session: Session, network: Key, shared: list[Object], name: str
) -> NicEntry:
    """If it is on the default Network and that is missing, its objects are added to `shared`."""
    if network.name == DEFAULT and all(each.key != network for each in shared):
        shared += await default_network(session, network.namespace)
    return await nic_on(session, network, shared, name)


def nic_entry(name: str, spec: networking.NetworkInterfaceSpec) -> NicEntry:
    template = networking.NetworkInterfaceTemplate(spec=spec)
    return NicEntry(name=name, ephemeral=EphemeralNic(network_interface_template=template))


def _checked(text: str) -> ipaddress.IPv4Network:
    with contextlib.suppress(ValueError):
        subnet = ipaddress.IPv4Network(text)
        if subnet.prefixlen <= 29:
            return subnet
    raise Fatal(f"--subnet {text[:60]!r} is no subnet like 192.168.77.0/24")
