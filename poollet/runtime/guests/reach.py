"""Connects to a port of one guest, and never to anything else.

A tenant chooses a NIC's addresses, and a guest may report any. So an address counts only if the
host's own neighbour table has it behind the NIC's MAC, on the NIC's bridge. For OVN, whose ports
take only their own addresses, we put it there ourselves.
"""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from iri.identity import network_uid
from iri.keys import LAN_VLAN, OVN
from poollet.base.errors import Lasting, Transient
from poollet.base.tasks import in_thread
from poollet.runtime.domain.observed import Observed
from poollet.runtime.model.record import Record
from poollet.runtime.networks import netlink

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_RESOLVING = 0.2  # seconds for a guest to answer ARP
_CONNECTING = 3.0
NO_BRIDGE = "the host can't reach the guest, which has no NIC on a bridge or a LAN"


NO_ADDRESS = (
    "poollet knows no address of the guest: give its NIC one, or set `guestAgent: true` in its "
    "profile. `poollet console` needs none"
)


class _Place(NamedTuple):
    bridge: str
    address: str
    source: str = ""


async def may_have_address(record: Record, seen: Observed) -> bool:
    """Whether one is known, or the guest's agent may yet tell one."""
    if record.hardware.has_guest_agent or any(nic.nic.ips for nic in record.nics):
        return True
    with contextlib.suppress(Lasting):  # the attempt to connect then says why
        return bool(await in_thread(_places, record, seen, ()))
    return True


async def connect_to_guest(
    record: Record, seen: Observed, reported: Sequence[str], port: int
) -> Connection:
    """`reported` are the addresses that the guest's agent has told."""
    if not seen.bridges:
        raise Lasting(NO_BRIDGE)
    places = await _places_on_ovn(record, seen) or await in_thread(_places, record, seen, reported)
    if not places:
        await asyncio.sleep(_RESOLVING)
        places = await in_thread(_places, record, seen, reported)
    if not places:
        raise Transient("the guest does not answer at any address that is known for it")
    try:
        async with asyncio.timeout(_CONNECTING):
            return await _connect(places[0], port)
    except ConnectionRefusedError:
        raise Transient(f"the guest refuses connections to port {port}") from None
    except OSError:  # a timeout too
        raise Transient(f"the guest does not answer on port {port}") from None


async def _places_on_ovn(record: Record, seen: Observed) -> list[_Place]:
    bridges = dict(seen.bridges)
    nics = [nic for nic in record.nics if nic.alias in bridges]
    if not nics or nics[0].plugin != OVN:  # the guest answers by its first NIC's default route
        return []
    from poollet.runtime.networks import ovn_host_port

    nic = nics[0]
    addresses = [each for each in nic.nic.ips if "." in each]
    if not addresses:
        raise Lasting("the host reaches a guest on OVN only at an IPv4 address")
    network = network_uid(nic.nic)
    source = await ovn_host_port.open_way(
        network, bridges[nic.alias], addresses[0], record.mac(nic)
    )
    return [_Place(ovn_host_port.link_name(network), addresses[0], source)]


def _places(record: Record, seen: Observed, reported: Sequence[str]) -> list[_Place]:
    bridges = dict(seen.bridges)
    own = {each.address for listed in psutil.net_if_addrs().values() for each in listed}
    places = []
    for nic in record.nics:
        if nic.alias not in bridges or nic.plugin == OVN:
            continue
        bridge = bridges[nic.alias]
        if vlan := nic.nic.attributes.get(LAN_VLAN):
            bridge = f"{bridge}.{vlan}"  # the usual name of the host's own link in it
        try:
            neighbours = netlink.neighbours(bridge, ask_for=nic.nic.ips or reported)
        except OSError:  # it lacks that link, or libvirt has a network namespace of its own
            raise Lasting(f"the host can't reach the guest's bridge {bridge}") from None
        behind_nic = [address for address, mac in neighbours.items() if mac == record.mac(nic)]
        for address in sorted(behind_nic, key=lambda each: ":" in each):  # IPv4 first
            if address not in own and not ipaddress.ip_address(address).is_link_local:
                places.append(_Place(bridge, address))
    return places


async def _connect(place: _Place, port: int) -> Connection:
    family = socket.AF_INET6 if ":" in place.address else socket.AF_INET
    with contextlib.ExitStack() as undo:
        line = undo.enter_context(socket.socket(family, socket.SOCK_STREAM))
        line.setblocking(False)
        line.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, place.bridge.encode())
        line.setsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE, 1)  # never by way of a gateway
        if place.source:
            line.bind((place.source, 0))
        await asyncio.get_running_loop().sock_connect(line, (place.address, port))
        connection = await asyncio.open_connection(sock=line)
        undo.pop_all()
    return connection
