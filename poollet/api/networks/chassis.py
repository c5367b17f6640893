"""What the controller and the hosts tell each other of OVN. A chassis is a host, to OVN."""

import contextlib
import ipaddress
from typing import Annotated, Self

import msgspec

from poollet.api.compute import POOL_USER_PREFIX, MachinePool
from poollet.api.core import ConfigMap
from poollet.api.meta import Part

CHASSIS = "poollet.dev/chassis"  # an annotation of a pool, as JSON
HAS_OVN = "poollet.dev/ovn"  # a label of such a pool
OUTSIDE = "poollet"  # OVN's name for the physical network of public addresses
SOUTHBOUND_PORT = 6642
WIREGUARD_PORT = 20254
_SETTINGS = "settings.json"


class Chassis(Part):
    """A host writes it, so each field is checked before it goes anywhere."""

    name: Annotated[str, msgspec.Meta(pattern=r"\A[-.:\w]{1,300}\Z")]
    address: str = ""  # at which other hosts' tunnels reach it
    is_gateway: bool = False
    public_key: Annotated[str, msgspec.Meta(pattern=r"\A([A-Za-z0-9+/]{43}=)?\Z")] = ""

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
    peers: dict[str, Chassis] = {}  # by pool, while it is encrypted

    @classmethod
    def read(cls, published: ConfigMap) -> Self:
        return msgspec.json.decode(published.data.get(_SETTINGS, ""), type=cls)

    @property
    def data(self) -> dict[str, str]:
        return {_SETTINGS: msgspec.json.encode(self, order="sorted").decode()}
