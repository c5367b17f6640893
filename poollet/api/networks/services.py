"""networking.ironcore.dev: the ways into and out of a Network."""

from typing import Annotated

from poollet.api.conditions import TrackedCondition
from poollet.api.meta import (
    IMMUTABLE,
    Claim,
    Key,
    LabelSelector,
    Object,
    Part,
    Ref,
    one_of,
    rule,
    schema,
)
from poollet.api.networks.networking import API_VERSION, AddressSource

# Public addresses are cut from the operator's Prefixes with this label, in this namespace.
PUBLIC_NAMESPACE = "poollet-system"
PUBLIC_LABEL = {"poollet.dev/public": "true"}

Family = Annotated[str, one_of("IPv4", "IPv6")]
Protocol = Annotated[str, one_of("TCP", "UDP", "SCTP", default="TCP")]
PortNumber = Annotated[int, schema(minimum=1, maximum=65535)]
ASCENDING_PORTS = rule(
    "!has(self.endPort) || has(self.port) && self.endPort >= self.port",
    "endPort needs a port that is not above it",
)
_Public = Annotated[str, one_of("Public", default="Public")]


class PublicAddressSpec(Part):
    """A VirtualIP's family, and the NIC that has it."""

    type: _Public = "Public"
    """The kind of address."""
    ip_family: Annotated[Family, schema(default="IPv4"), IMMUTABLE] = "IPv4"
    """The address's family."""
    target_ref: Claim | None = None
    """The NetworkInterface that has it. The controller writes it, by the NICs' `virtualIP`."""


class VirtualIPStatus(Part):
    """The address that a VirtualIP has got."""

    ip: str | None = None
    """The address. It stays for as long as the VirtualIP does."""
    conditions: list[TrackedCondition] = []
    """`Ready`, which is True once it has an address that nothing keeps from its NIC."""


class VirtualIP(Object):
    """A public address for one NIC at a time."""

    API_VERSION = API_VERSION
    PLURAL = "virtualips"

    spec: Annotated[PublicAddressSpec, schema(default={})] = PublicAddressSpec()
    """The kind of address, and who has it."""
    status: VirtualIPStatus = VirtualIPStatus()
    """The address."""


class AddressesStatus(Part):
    """The addresses that a gateway or a balancer has got."""

    ips: list[str] = []
    """Its addresses."""
    conditions: list[TrackedCondition] = []
    """`Ready`, which is True once OVN has it."""


class NATGatewaySpec(Part):
    """The Network that a gateway lets out."""

    network_ref: Annotated[Ref, IMMUTABLE]
    """The Network whose guests it lets out, in the same namespace."""
    type: _Public = "Public"
    """The kind of address."""
    ip_family: Annotated[Family, schema(default="IPv4"), IMMUTABLE] = "IPv4"
    """The family of the traffic that it lets out."""
    ports_per_network_interface: int | None = None
    """Refused, since all NICs share all ports of the address."""


_NO_SHARES = rule(
    "!has(self.portsPerNetworkInterface)",
    "all NICs share all ports of the address: leave portsPerNetworkInterface out",
)


class NATGateway(Object, kw_only=True):
    """The way out of a Network, from one public address."""

    API_VERSION = API_VERSION
    PLURAL = "natgateways"

    spec: Annotated[NATGatewaySpec, _NO_SHARES]
    """The Network, and the family."""
    status: AddressesStatus = AddressesStatus()
    """The address that its guests' connections come from."""

    @property
    def network_key(self) -> Key:
        return self.neighbour(self.spec.network_ref.name)


class BalancedPort(Part):
    """A port, or a range of ports, that a balancer passes on."""

    port: PortNumber
    """The port, which is the same on the guests."""
    protocol: Protocol = "TCP"
    """The protocol."""
    end_port: PortNumber | None = None
    """The last port of a range. A LoadBalancer has at most 256 ports in all."""


class LoadBalancerSpec(Part):
    """A balancer's addresses and ports, and the NICs behind it."""

    type: Annotated[str, one_of("Public", "Internal"), IMMUTABLE]
    """`Public` gets public addresses. `Internal` has its `ips`, for its own Network's guests."""
    network_ref: Annotated[Ref, IMMUTABLE]
    """The Network of its NICs, in the same namespace."""
    ip_families: Annotated[list[Family], schema(maxItems=2), IMMUTABLE] = []
    """The family of each of its addresses. Without any, a public one has IPv4."""
    ips: Annotated[list[AddressSource], schema(maxItems=2)] = []
    """The addresses of an internal one, in its Network's subnets."""
    network_interface_selector: LabelSelector | None = None
    """Selects NetworkInterfaces. Those whose guests run and are ready get the connections."""
    ports: Annotated[list[Annotated[BalancedPort, ASCENDING_PORTS]], schema(maxItems=64)] = []
    """The ports that it passes on. Without any, it passes on all."""


_ONLY_INTERNAL_HAS_IPS = rule(
    "(self.type == 'Internal') == (has(self.ips) && size(self.ips) > 0)",
    "an Internal one needs ips, and a Public one can't have any",
)


class LoadBalancer(Object, kw_only=True):
    """One address whose connections are spread over several NICs."""

    API_VERSION = API_VERSION
    PLURAL = "loadbalancers"

    spec: Annotated[LoadBalancerSpec, _ONLY_INTERNAL_HAS_IPS]
    """Its NICs and ports."""
    status: AddressesStatus = AddressesStatus()
    """Where it is reached."""

    @property
    def network_key(self) -> Key:
        return self.neighbour(self.spec.network_ref.name)

    @property
    def nic_selectors(self) -> list[LabelSelector]:
        selector = self.spec.network_interface_selector
        return [selector] if selector else []

    def prefix_name(self, index: int) -> str:
        """Of the Prefix behind an ephemeral address."""
        return f"{self.name}-{index}"
