"""What the controller and a host must agree on, for a NIC of the `ovn` plug-in."""

import re
from ipaddress import IPv4Network

# Each Network has one port by which every host reaches its own guests, from one of these.
HOST_ADDRESSES = IPv4Network("169.254.64.0/18")
HOST_MAC = "0a:00:00:00:00:01"

_HANDLE = re.compile(r"ovn://([0-9a-f][02468ace](?::[0-9a-f]{2}){5})")


def host_port_name(network_uid: str) -> str:
    return f"{network_uid}-host"


def handle_for(mac: str) -> str:
    """The NIC's handle is how the controller learns its MAC."""
    return f"ovn://{mac}"


def mac_in(handle: str) -> str:
    found = _HANDLE.fullmatch(handle)
    return found[1] if found else ""
