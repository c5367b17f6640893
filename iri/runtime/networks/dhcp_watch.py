"""Has libvirt start a bridge's dnsmasq again when it has died, which libvirt does not notice."""

import asyncio
import socket

import structlog

from iri.base.controller import Controller
from iri.base.errors import Transient
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.networks.bridge_xml import RELOAD_MARK
from iri.runtime.networks.subnets import Address

log = structlog.get_logger()

_LOOK_EVERY = 3.0
_DNS_PORT = 53  # dnsmasq serves it on the gateway's address alone, unlike DHCP


class DhcpWatch:
    def __init__(self, hypervisor: Hypervisor, changing: asyncio.Lock) -> None:
        self._hypervisor = hypervisor
        self._changing = changing
        self._gateways: dict[str, Address] = {}
        self._controller = Controller("dhcp", self._reconcile)

    def add(self, network: str, gateway: Address) -> None:
        self._gateways[network] = gateway
        self._controller.enqueue(network)

    def remove(self, network: str) -> None:
        self._gateways.pop(network, None)

    async def run(self) -> None:
        await self._controller.run()

    async def _reconcile(self, network: str) -> float | None:
        if network not in self._gateways:
            return None
        if _is_closed(self._gateways[network]):
            async with self._changing:
                if network not in self._gateways:
                    return None
                if not _is_closed(self._gateways[network]):  # libvirt was only restarting it
                    return _LOOK_EVERY
                # A reload starts a dnsmasq that does not run, and touches no link.
                await self._hypervisor.network(network).reload_dhcp(RELOAD_MARK)
                if _is_closed(self._gateways[network]):
                    raise Transient("its dnsmasq does not start")
            log.warning("its dnsmasq had died, and was started again")
        return _LOOK_EVERY


def _is_closed(gateway: Address) -> bool:
    """Whether the kernel says that nothing listens there. The probe never leaves the host."""
    family = socket.AF_INET if gateway.version == 4 else socket.AF_INET6
    with socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as probe:
        try:
            # This fails if the address is not ours, as when libvirt has a namespace of its own.
            probe.bind((str(gateway), 0))
            probe.connect((str(gateway), _DNS_PORT))
            probe.send(b"\0")
            probe.recv(1)
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False
