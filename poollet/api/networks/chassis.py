"""What the controller and the hosts tell each other of OVN. A chassis is a host, to OVN."""

import contextlib
import ipaddress
from typing import Annotated, Self

import msgspec

from poollet.api.compute import POOL_USER_PREFIX, MachinePool
from poollet.api.core import ConfigMap
from poollet.api.meta import Part
from poollet.api.networks.peers import PublicKey

CHASSIS = "poollet.dev/chassis"  # an annotation of a pool, as JSON
HAS_OVN = "poollet.dev/ovn"  # a label of such a pool
GATEWAY = "poollet.dev/ovn-gateway"  # a label that only an operator can give a pool
OUTSIDE = "poollet"  # OVN's name for the physical network of public addresses
SOUTHBOUND_PORT = 6642
_SETTINGS = "settings.json"


class Chassis(Part):
    """A host writes it, so each field is checked before it goes anywhere."""

    name: Annotated[str, msgspec.Meta(pattern=r"\A[-.:\w]{1,300}\Z")]
    address: str = ""  # at which other hosts' tunnels reach it
    is_gateway: bool = False  # it has an uplink, and so could be one
    public_key: PublicKey = ""

    def __post_init__(self) -> None:
        if self.address:
            ipaddress.ip_address(self.address.replace("%", "?"))

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def chassis_of(pool: MachinePool) -> Chassis | None:
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(pool.metadata.annotations.get(CHASSIS, ""), type=Chassis)
    return None


def own_chassis_name(pool_name: str) -> str:
    """OVN gives a certificate the rights of the chassis that has its common name."""
    return POOL_USER_PREFIX + pool_name


class Settings(Part):
    """How a host joins OVN, as the controller publishes it."""

    southbound: str = ""  # empty if the operator sets each chassis up
    link_mtu: int = 1500
    is_encrypted: bool = False
    awaits_keys: bool = False  # it is encrypted as soon as all hosts can
    peers: dict[str, Chassis] = {}  # by pool, those with a key
    has_gateway_labels: bool = False

    @property
    def wants_keys(self) -> bool:
        return self.is_encrypted or self.awaits_keys

    @classmethod
    def read(cls, published: ConfigMap) -> Self:
        return msgspec.json.decode(published.data.get(_SETTINGS, ""), type=cls)

    @property
    def data(self) -> dict[str, str]:
        return {_SETTINGS: msgspec.json.encode(self, order="sorted").decode()}
