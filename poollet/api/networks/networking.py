"""networking.ironcore.dev, and ironcore-net's NetworkInterface."""

from typing import Annotated, Any

from msgspec import field

from iri.keys import OVN, PLUGIN
from poollet.api.conditions import TrackedCondition
from poollet.api.meta import (
    IMMUTABLE,
    POOL_LABEL,
    READ_ONCE,
    Claim,
    Key,
    Object,
    Part,
    Ref,
    TemplateMeta,
    Time,
    one_of,
)
from poollet.api.networks.ipam import IPFamily, PrefixTemplate

API_VERSION = "networking.ironcore.dev/v1alpha1"
OVN_FINALIZER = "poollet.dev/ovn"  # of a Network that may have rows in OVN
State = Annotated[str, one_of("Pending", "Available", "Error")]


class PeerRef(Part):
    """The other Network of a peering."""

    name: str
    """The other Network's name."""
    namespace: str = ""
    """Its namespace, if that is another."""
    uid: str = ""
    """Its UID."""


class PeeringPrefix(Part):
    """A range that a peering passes on."""

    name: str
    """The range's name in this peering."""
    prefix: str | None = None
    """The range, such as `10.0.0.0/24`."""
    prefix_ref: Ref | None = None
    """A Prefix that has the range."""


class Peering(Part):
    """A link to another Network."""

    name: str
    """The peering's name in this Network."""
    network_ref: PeerRef
    """The Network to peer with."""
    prefixes: list[PeeringPrefix] = []
    """The ranges of this Network that the other reaches. Without any, all its subnets."""


class PeeringStatus(Part):
    """The state of one peering."""

    name: str
    """The peering's name in the spec."""
    state: str = ""
    """`Ready`, `Pending` until the other Network lists this one too, or `Error`."""
    prefixes: list[PeeringPrefix] = []
    """The ranges of the other Network that this one reaches."""


class NetworkSpec(Part):
    """A Network's ID and peerings."""

    provider_id: str = field(default="", name="providerID")
    """What the hosts' network plug-in knows the Network by. A new one replugs its NICs.

    The controller fills in a number. For `providernet`, give a libvirt network's name.
    """
    peerings: list[Peering] = []
    """Other Networks to connect to, each of which must list this one. It needs OVN."""
    incoming_peerings: list[PeerRef] = []
    """The Networks that peer with this one. Only IronCore's controllers use them."""


class NetworkStatus(Part):
    """Whether a Network is served."""

    state: State = ""
    """`Available` once the controller has seen it."""
    peerings: list[PeeringStatus] = []
    """The state of each peering."""
    conditions: list[TrackedCondition] = []
    """`Ready`, for a Network of the `ovn` plug-in."""


class Network(Object):
    """A network whose NICs reach each other."""

    API_VERSION = API_VERSION
    PLURAL = "networks"

    spec: NetworkSpec = NetworkSpec()
    """How the Network is provided."""
    status: NetworkStatus = NetworkStatus()
    """Whether it is ready."""

    @property
    def asks_for_ovn(self) -> bool:
        return self.metadata.annotations.get(PLUGIN) == OVN

    @property
    def is_on_ovn(self) -> bool:
        """One that names another plug-in by now stays there until its last NIC has left."""
        return self.asks_for_ovn or OVN_FINALIZER in self.metadata.finalizers


class EphemeralPrefix(Part):
    """A Prefix that is made for its owner, and deleted with it."""

    prefix_template: Annotated[PrefixTemplate | None, READ_ONCE] = None
    """The Prefix that is made for the NIC, and that goes with it."""


class AddressSource(Part):
    """An address: given, or cut from a Prefix."""

    value: str | None = None
    """The address or range itself. It is not reserved in any Prefix."""
    ephemeral: EphemeralPrefix | None = None
    """Has the controller cut it from a Prefix."""


class VirtualIPSpec(Part):
    """The public address that a NIC asks for."""

    type: str = ""
    """The kind of address. IronCore knows `Public`."""
    ip_family: IPFamily = ""
    """The address's family."""
    target_ref: Claim | None = None
    """The NetworkInterface that has the address."""
    reclaim_policy: str = ""
    """Whether the address stays when its NIC goes: `Retain` or `Delete`."""


class VirtualIPTemplate(Part):
    """What an ephemeral VirtualIP is made from."""

    metadata: TemplateMeta = TemplateMeta()
    """The VirtualIP's labels and annotations."""
    spec: VirtualIPSpec = VirtualIPSpec()
    """The VirtualIP's spec."""


class EphemeralVirtualIP(Part):
    """A VirtualIP that is made for a NIC."""

    template: VirtualIPTemplate | None = field(default=None, name="virtualIPTemplate")
    """The VirtualIP that is made for the NIC."""


class VirtualIPSource(Part):
    """A NIC's VirtualIP: named, or made for it."""

    ref: Ref | None = field(default=None, name="virtualIPRef")
    """A VirtualIP in the same namespace."""
    ephemeral: EphemeralVirtualIP | None = None
    """A VirtualIP that is made for the NIC."""


class NetworkInterfaceSpec(Part):
    """A NIC's Network and addresses, and the Machine that has it."""

    network_ref: Annotated[Ref, IMMUTABLE]
    """The Network that the NIC is on, in the same namespace."""
    provider_id: str = field(default="", name="providerID")
    """What the runtime calls the NIC while it is attached. The agent writes it."""
    machine_ref: Claim | None = None
    """The Machine that has claimed the NIC. The agent writes it."""
    ip_families: list[IPFamily] | None = None
    """The family of each entry in `ips`, for those that are cut from a Prefix."""
    ips: list[AddressSource] | None = None
    """The NIC's addresses. A change replugs it."""
    prefixes: list[AddressSource] = []
    """Ranges that are routed to the NIC. It needs OVN."""
    virtual_ip: VirtualIPSource | None = field(default=None, name="virtualIP")
    """A public address for the NIC. It needs OVN."""
    attributes: dict[str, str] = {}
    """They are passed on to the runtime as they are."""


class NetworkInterfaceStatus(Part):
    """The addresses that a NIC has got."""

    state: State = ""
    """`Available` once its Network exists, and it has all its addresses."""
    last_state_transition_time: Time | None = None
    """When `state` last changed."""
    ips: list[str] = []
    """The addresses that it has."""
    prefixes: list[str] = []
    """The ranges that it has."""
    virtual_ip: str | None = field(default=None, name="virtualIP")
    """Its public address, once that leads to it."""
    conditions: list[TrackedCondition] = []
    """`Ready` is there, and False, while something that concerns the NIC has no effect."""


class NetworkInterface(Object, kw_only=True):
    """A NIC on a Network, which one Machine at a time can claim."""

    API_VERSION = API_VERSION
    PLURAL = "networkinterfaces"

    spec: NetworkInterfaceSpec
    """The NIC's Network and addresses."""
    status: NetworkInterfaceStatus = NetworkInterfaceStatus()
    """The addresses that it has got."""

    @property
    def claim(self) -> Claim | None:
        return self.spec.machine_ref

    def claim_patch(self, pool: str | None, claim: Claim | None) -> dict[str, Any]:
        spec = {"machineRef": claim} if claim else {"machineRef": None, "providerID": None}
        return {"metadata": {"labels": {POOL_LABEL: pool}}, "spec": spec}

    @property
    def network_key(self) -> Key:
        return self.neighbour(self.spec.network_ref.name)

    @property
    def fixed_ips(self) -> list[str]:
        """Those that its spec names itself, of which no Prefix knows."""
        return [each.value for each in self.spec.ips or () if each.value]

    @property
    def virtual_ip_name(self) -> str:
        """Of the VirtualIP that it asks for."""
        source = self.spec.virtual_ip
        if source and source.ref:
            return source.ref.name
        return self.name if source and source.ephemeral else ""

    def prefix_name(self, index: int) -> str:
        """Of the Prefix behind an ephemeral address."""
        return f"{self.name}-{index}"


class NetworkInterfaceTemplate(Part):
    """What an ephemeral NIC is made from."""

    spec: NetworkInterfaceSpec
    """The NetworkInterface's spec."""
    metadata: TemplateMeta = TemplateMeta()
    """The NetworkInterface's labels and annotations."""


class ApinetInterface(Object):
    """A NIC as ironcore-net has it."""

    API_VERSION = "core.apinet.ironcore.dev/v1alpha1"
    PLURAL = "networkinterfaces"
    KIND = "NetworkInterface"

    spec: dict[str, Any] = {}
    """Its node, its network and its addresses."""
    status: dict[str, Any] = {}
    """Its state, and the PCI device or tap that it has got."""
