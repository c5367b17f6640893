"""The NICs of a Machine that starts from a bundle, and the Networks that they need."""

import ipaddress

from msgspec.structs import replace

from iri.identity import NUMBERED
from poollet.api.compute import NicEntry
from poollet.api.meta import Key, Object, Ref
from poollet.api.networks import networking
from poollet.api.networks.ipam import Prefix, PrefixSpec, PrefixTemplate
from poollet.api.networks.networking import AddressSource, Network, NetworkInterface
from poollet.base.errors import Fatal
from poollet.client.launching.networks import nic_entry, nic_on
from poollet.client.session import Session
from poollet.kube.bundle import Bundle
from poollet.kube.client import Scope, named


class NicCopies:
    """What is missing, and later Machines use too, is added to `shared`."""

    def __init__(
        self, session: Session, bundle: Bundle, shared: list[Object], *, keeps_addresses: bool
    ) -> None:
        self._session = session
        self._bundle = bundle
        self._shared = shared
        self._keeps_addresses = keeps_addresses

    async def copy(self, entry: NicEntry) -> NicEntry:
        had = self._bundle.nics.get(self._bundle.machine.object_name(entry))
        if not had:
            raise Fatal(f'the NetworkInterface behind its NIC "{entry.name}" is gone')
        if self._keeps_addresses and entry.network_interface_ref:
            present = await self._session.kube.get(NetworkInterface, had.key)
            if present and not present.claim:
                return entry

        network = had.network_key
        await self._require_network(network)
        sources = had.spec.ips or []
        taken = await self._addresses_beside(had) if self._keeps_addresses else set()
        fixed = set(had.fixed_ips)
        if fixed and (fixed & taken or not self._keeps_addresses):
            self._session.progress.print(
                f'NIC "{entry.name}" had a fixed address, which another has. It gets a new one '
                f"only if there is a Prefix {network.name}"
            )
            return await nic_on(self._session, network, self._shared, entry.name)

        spec = networking.NetworkInterfaceSpec(
            network_ref=had.spec.network_ref,
            ip_families=had.spec.ip_families,
            ips=[await self._address(had, index, taken) for index in range(len(sources))],
            attributes=had.spec.attributes,
        )
        return nic_entry(entry.name, spec)

    async def _require_network(self, key: Key) -> None:
        had = self._bundle.networks.get(key.name)
        if await self._find(Network, key):
            return
        if not had:
            raise Fatal(f"its Network {key} is gone: make it again")
        provider_id = "" if had.spec.provider_id.startswith(NUMBERED) else had.spec.provider_id
        metadata = named(key, labels=had.metadata.labels, annotations=had.metadata.annotations)
        self._shared.append(
            Network(metadata=metadata, spec=networking.NetworkSpec(provider_id=provider_id))
        )

    async def _addresses_beside(self, nic: NetworkInterface) -> set[str]:
        """Those of its Network's other NICs."""
        nics, _ = await self._session.kube.list(NetworkInterface, Scope(nic.key.namespace))
        others = [
            each for each in nics if each.network_key == nic.network_key and each.key != nic.key
        ]
        return {ip for each in others for ip in (*each.fixed_ips, *each.status.ips)}

    async def _address(self, nic: NetworkInterface, index: int, taken: set[str]) -> AddressSource:
        source = (nic.spec.ips or [])[index]
        had = self._bundle.prefixes.get(nic.prefix_name(index))
        if source.value or not (had and had.spec.prefix and had.parent_name):
            return source
        parent = await self._require_parent(nic.neighbour(had.parent_name))
        address = ipaddress.ip_network(had.spec.prefix)
        spec = PrefixSpec(ip_family=f"IPv{address.version}", parent_ref=Ref(name=parent.name))
        if self._keeps_addresses and _has_free(parent, address) and str(address[0]) not in taken:
            spec = replace(spec, prefix=str(address))
        else:
            if self._keeps_addresses:
                self._session.progress.print(
                    f"it gets a new address, since {address[0]} is not free"
                )
            spec = replace(spec, prefix_length=address.prefixlen)
        template = PrefixTemplate(spec=spec)
        return AddressSource(ephemeral=networking.EphemeralPrefix(prefix_template=template))

    async def _require_parent(self, key: Key) -> Prefix:
        present = await self._find(Prefix, key)
        if isinstance(present, Prefix):
            return present
        had = self._bundle.prefixes.get(key.name)
        if not had:
            raise Fatal(f"its Prefix {key} is gone: make it again")
        spec = PrefixSpec(ip_family=had.spec.ip_family, prefix=had.spec.prefix)
        parent = Prefix(metadata=named(key, labels=had.metadata.labels), spec=spec)
        self._shared.append(parent)
        return parent

    async def _find(self, kind: type[Object], key: Key) -> Object | None:
        coming = (each for each in self._shared if isinstance(each, kind) and each.key == key)
        return next(coming, None) or await self._session.kube.get(kind, key)


def _has_free(parent: Prefix, address: ipaddress.IPv4Network | ipaddress.IPv6Network) -> bool:
    def overlaps(text: str) -> bool:
        return address.overlaps(ipaddress.ip_network(text, strict=False))

    is_inside = bool(parent.spec.prefix) and overlaps(parent.spec.prefix or "")
    return is_inside and not any(map(overlaps, parent.status.used))
