"""networking.ironcore.dev, and ironcore-net's NetworkInterface."""

from typing import Annotated, Any

from msgspec import field

from poollet.api.ipam import IPFamily, PrefixTemplate
from poollet.api.meta import (
    IMMUTABLE,
    POOL_LABEL,
    Claim,
    Object,
    Part,
    Ref,
    TemplateMeta,
    Time,
    one_of,
)

_API_VERSION = "networking.ironcore.dev/v1alpha1"
State = Annotated[str, one_of("Pending", "Available", "Error")]


class PeerRef(Part):
    name: str
    namespace: str = ""
    uid: str = ""


class PeeringPrefix(Part):
    name: str
    prefix: str | None = None
    prefix_ref: Ref | None = None


class Peering(Part):
    name: str
    network_ref: PeerRef
    prefixes: list[PeeringPrefix] = []


class PeeringStatus(Part):
    name: str
    state: str = ""
    prefixes: list[PeeringPrefix] = []


class NetworkSpec(Part):
    provider_id: str = field(default="", name="providerID")
    peerings: list[Peering] = []
    incoming_peerings: list[PeerRef] = []


class NetworkStatus(Part):
    state: State = ""
    peerings: list[PeeringStatus] = []


class Network(Object):
    """A network whose NICs reach each other."""

    API_VERSION, PLURAL = _API_VERSION, "networks"

    spec: NetworkSpec = NetworkSpec()
    status: NetworkStatus = NetworkStatus()


class EphemeralPrefix(Part):
    prefix_template: PrefixTemplate | None = None


class AddressSource(Part):
    value: str | None = None
    ephemeral: EphemeralPrefix | None = None


class VirtualIPSpec(Part):
    type: str = ""
    ip_family: IPFamily = ""
    target_ref: Claim | None = None
    reclaim_policy: str = ""


class VirtualIPTemplate(Part):
    metadata: TemplateMeta = TemplateMeta()
    spec: VirtualIPSpec = VirtualIPSpec()


class EphemeralVirtualIP(Part):
    template: VirtualIPTemplate | None = field(default=None, name="virtualIPTemplate")


class VirtualIPSource(Part):
    ref: Ref | None = field(default=None, name="virtualIPRef")
    ephemeral: EphemeralVirtualIP | None = None


class NetworkInterfaceSpec(Part):
    network_ref: Annotated[Ref, IMMUTABLE]
    provider_id: str = field(default="", name="providerID")
    machine_ref: Claim | None = None
    ip_families: list[IPFamily] | None = None
    ips: list[AddressSource] | None = None
    prefixes: list[AddressSource] = []
    virtual_ip: VirtualIPSource | None = field(default=None, name="virtualIP")
    attributes: dict[str, str] = {}


class NetworkInterfaceStatus(Part):
    state: State = ""
    last_state_transition_time: Time | None = None
    ips: list[str] = []
    prefixes: list[str] = []
    virtual_ip: str | None = field(default=None, name="virtualIP")


class NetworkInterface(Object, kw_only=True):
    """A NIC on a Network, which one Machine at a time can claim."""

    API_VERSION, PLURAL = _API_VERSION, "networkinterfaces"

    spec: NetworkInterfaceSpec
    status: NetworkInterfaceStatus = NetworkInterfaceStatus()

    @property
    def claim(self) -> Claim | None:
        return self.spec.machine_ref

    def claim_patch(self, pool: str | None, claim: Claim | None) -> dict[str, Any]:
        spec = {"machineRef": claim} if claim else {"machineRef": None, "providerID": None}
        return {"metadata": {"labels": {POOL_LABEL: pool}}, "spec": spec}

    def prefix_name(self, index: int) -> str:
        """Of the Prefix behind an ephemeral address."""
        return f"{self.name}-{index}"


class NetworkInterfaceTemplate(Part):
    spec: NetworkInterfaceSpec
    metadata: TemplateMeta = TemplateMeta()


class ApinetInterface(Object):
    API_VERSION, PLURAL = "core.apinet.ironcore.dev/v1alpha1", "networkinterfaces"
    KIND = "NetworkInterface"

    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}
