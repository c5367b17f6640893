"""networking.ironcore.dev: a Network's firewall."""

from typing import Annotated

from msgspec import field

from poollet.api.conditions import TrackedCondition
from poollet.api.meta import IMMUTABLE, Key, LabelSelector, Object, Part, Ref, one_of, rule, schema
from poollet.api.networks.networking import API_VERSION
from poollet.api.networks.services import ASCENDING_PORTS, PortNumber, Protocol

_Range = Annotated[str, schema(maxLength=43), rule("isCIDR(self)", "is no range like 10.0.0.0/24")]
_AT_MOST_32 = schema(maxItems=32)

# An annotation of a policy: it denies only what comes from outside its Network and its peerings.
ONLY_OUTSIDE = "poollet.dev/only-outside"


class PolicyPort(Part):
    """A port, or a range of ports."""

    protocol: Protocol = "TCP"
    """The protocol."""
    port: PortNumber | None = None
    """The port that is connected to. Without one, it is all ports of the protocol."""
    end_port: PortNumber | None = None
    """The last port of a range."""


class IPBlock(Part):
    """A range of addresses, with exceptions."""

    cidr: _Range
    """A range of addresses, such as `10.0.0.0/24`."""
    exceptions: Annotated[list[_Range], schema(maxItems=16)] = field(default=[], name="except")
    """Ranges inside it that are left out."""


class ObjectSelector(LabelSelector, kw_only=True):
    """Selects objects of one kind by their labels."""

    kind: Annotated[str, one_of("NetworkInterface", "LoadBalancer", "VirtualIP")]
    """The kind of object whose addresses are meant. NICs are those of the same Network."""


class Peer(Part):
    """The other end of the traffic that a rule allows."""

    object_selector: ObjectSelector | None = None
    """Selects objects of the same namespace by their labels."""
    ip_block: IPBlock | None = None
    """Gives addresses."""


_Peers = Annotated[list[Annotated[Peer, schema(minProperties=1, maxProperties=1)]], _AT_MOST_32]
_Ports = Annotated[list[Annotated[PolicyPort, ASCENDING_PORTS]], _AT_MOST_32]


class IngressRule(Part):
    """Traffic that may come in."""

    peers: _Peers = field(default=[], name="from")
    """Who may connect. Without any, anyone may."""
    ports: _Ports = []
    """To which ports. Without any, all traffic is allowed, ping too."""


class EgressRule(Part):
    """Traffic that may go out."""

    peers: _Peers = field(default=[], name="to")
    """Whom the guest may connect to. Without any, anyone."""
    ports: _Ports = []
    """At which ports. Without any, all traffic is allowed, ping too."""


class NetworkPolicySpec(Part):
    """The NICs that a policy selects, and the traffic that it allows them."""

    network_ref: Annotated[Ref, IMMUTABLE]
    """The Network of its NICs, in the same namespace."""
    network_interface_selector: LabelSelector = LabelSelector()
    """Selects NetworkInterfaces. Without any label, it selects all of the Network."""
    policy_types: Annotated[list[Annotated[str, one_of("Ingress", "Egress")]], _AT_MOST_32] = []
    """The directions in which all is denied that no policy allows. One with rules always is."""
    ingress: Annotated[list[IngressRule], _AT_MOST_32] = []
    """The connections that may come in."""
    egress: Annotated[list[EgressRule], _AT_MOST_32] = []
    """The connections that may go out."""


_HAS_A_DIRECTION = rule(
    "size(self.?policyTypes.orValue([])) + size(self.?ingress.orValue([]))"
    " + size(self.?egress.orValue([])) > 0",
    "it would do nothing: give rules, or policyTypes to deny all",
)


class NetworkPolicyStatus(Part):
    """Whether a policy is in force."""

    conditions: list[TrackedCondition] = []
    """`Ready`, which is True once OVN has it."""


class NetworkPolicy(Object, kw_only=True):
    """A stateful firewall for the NICs that it selects."""

    API_VERSION = API_VERSION
    PLURAL = "networkpolicies"

    spec: Annotated[NetworkPolicySpec, _HAS_A_DIRECTION]
    """Its NICs, and what it allows them."""
    status: NetworkPolicyStatus = NetworkPolicyStatus()
    """Whether it is in force."""

    @property
    def network_key(self) -> Key:
        return self.neighbour(self.spec.network_ref.name)

    @property
    def peer_selectors(self) -> list[ObjectSelector]:
        rules: list[IngressRule | EgressRule] = [*self.spec.ingress, *self.spec.egress]
        peers = (peer for each in rules for peer in each.peers)
        return [peer.object_selector for peer in peers if peer.object_selector]

    @property
    def nic_selectors(self) -> list[LabelSelector]:
        of_nics = (each for each in self.peer_selectors if each.kind == "NetworkInterface")
        return [self.spec.network_interface_selector, *of_nics]
