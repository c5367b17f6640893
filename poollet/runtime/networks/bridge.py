"""One Network on this host: a libvirt network that lasts from its first NIC to its last."""

import re
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import structlog

from iri.keys import SUBNETS
from poollet.base.addresses import Address
from poollet.base.errors import Lasting, Transient
from poollet.base.files import remove_dir
from poollet.base.options import Subnet
from poollet.base.tasks import in_thread
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.networks import bridge_xml
from poollet.runtime.networks.bridge_folder import BridgeFolder, bridge_folders
from poollet.runtime.networks.host_networks import HostNetwork, HostNetworks
from poollet.runtime.networks.netlink import host_routes
from poollet.runtime.networks.subnets import gateway, overlap
from poollet.runtime.networks.tunnels import Tunnels
from poollet.runtime.options import RuntimeOptions

log = structlog.get_logger()

_LOOK_EVERY = 3.0  # seconds
_DNS_PORT = 53  # dnsmasq serves it on the gateway's address alone, unlike DHCP


class Port(NamedTuple):
    """What one NIC asks of a bridge."""

    name: str
    mac: str
    addresses: Sequence[Address]
    hostname: str
    gets_router: bool
    subnets: Sequence[Subnet]  # of its Network; they count only if it is the bridge's first
    number: int  # of its Network
    nat: bool  # it too counts only if the NIC is the bridge's first


class Bridge(HostNetwork):
    """Makes, mends and removes it."""

    def __init__(
        self,
        name: str,
        options: RuntimeOptions,
        hypervisor: Hypervisor,
        networks: HostNetworks,
        tunnels: Tunnels,
    ) -> None:
        self.name = name
        self._options = options
        self._hypervisor = hypervisor
        self._networks = networks
        self._tunnels = tunnels
        self._folder = BridgeFolder(options.networks_dir / name)
        self._in_libvirt = hypervisor.network(name)
        self._gateway: Address | None = None

    async def join(self, port: Port) -> None:
        """Starts the bridge if need be, and has its DHCP server know the NIC."""
        async with self._networks.changing:
            if await self._is_anothers():
                raise Lasting(
                    "another poollet runs its Network's bridge in this libvirt: "
                    "give each agent a libvirt or Networks of its own"
                )
            entries = await in_thread(self._folder.entries)
            _check_addresses_are_free(port, entries)
            if not entries:
                await in_thread(self._check_number_is_free, port.number)
            running_with = await self._running_subnets()
            if running_with and not _are_within(port.addresses, running_with):
                if entries:
                    raise Transient(
                        "an address is outside the subnets with which its Network runs on this "
                        f"host: list all of them in the Network's {SUBNETS} before its first use"
                    )
                await self._in_libvirt.destroy()
                running_with = []

            if running_with:
                await self._write_entry(port, entries, await self._in_libvirt.leases())
                await self._reload_dhcp()
            else:
                await self._check_no_overlap(port.subnets)
                await self._write_entry(port, entries, leases={})
                await self._start(port.subnets, nat=port.nat)
            await in_thread(self._folder.set_number, port.number)

            self._gateway = gateway((running_with or port.subnets)[0])
            self._networks.keep(self)
            self._tunnels.mend()

    async def leave(self, port_name: str) -> None:
        async with self._networks.changing:
            await in_thread(self._folder.remove_entry, port_name)
            if not await in_thread(self._folder.entries):
                self._networks.forget(self)
                if not await self._is_anothers():
                    await self._in_libvirt.destroy()
                await in_thread(remove_dir, self._folder.path)
                self._tunnels.mend()
            elif await self._in_libvirt.running_xml():
                await self._reload_dhcp()

    async def set_router(self, port_name: str, *, wanted: bool) -> None:
        """Gives a NIC that has joined a default route, or takes it away."""
        async with self._networks.changing:
            before = await in_thread(self._folder.entry, port_name)
            if before is None:
                return
            after = bridge_xml.with_router(before, wanted=wanted)
            if after != before:
                await in_thread(self._folder.write_entry, port_name, after)
                if await self._in_libvirt.running_xml():
                    await self._reload_dhcp()

    async def reconcile(self) -> float | None:
        """Has libvirt start a dnsmasq that has died, which libvirt itself does not notice."""
        if self._is_dhcp_dead():
            async with self._networks.changing:
                if self.name not in self._networks.kept:
                    return None
                if not self._is_dhcp_dead():  # libvirt was only restarting it
                    return _LOOK_EVERY
                await self._reload_dhcp()  # which starts dnsmasq, and touches no link
                if self._is_dhcp_dead():
                    raise Transient("its dnsmasq does not start")
            log.warning("its dnsmasq had died, and was started again")
        return _LOOK_EVERY

    def _is_dhcp_dead(self) -> bool:
        return self._gateway is not None and _refuses_dns(self._gateway)

    async def _is_anothers(self) -> bool:
        """Its DHCP server then reads another state directory. Ours may have been moved."""
        xml = await self._in_libvirt.running_xml()
        folder = bridge_xml.folder_in(xml) if xml else None
        if not folder or folder == self._folder.path:
            return False
        return await in_thread(
            lambda: folder.exists() and folder.resolve() != self._folder.path.resolve()
        )

    async def _running_subnets(self) -> list[Subnet]:
        xml = await self._in_libvirt.running_xml()
        return bridge_xml.subnets_in(xml) if xml else []

    async def _start(self, subnets: Sequence[Subnet], *, nat: bool) -> None:
        mtu = await self._tunnels.mtu()
        xml = bridge_xml.network_xml(self.name, subnets, self._folder.path, mtu, nat=nat)
        await self._in_libvirt.create(xml)

    async def _reload_dhcp(self) -> None:
        await self._in_libvirt.reload_dhcp(bridge_xml.RELOAD_MARK)

    async def _write_entry(
        self, port: Port, entries: Mapping[str, str], leases: Mapping[str, str]
    ) -> None:
        before = entries.get(port.name)
        entry = before or bridge_xml.dhcp_entry(port.mac, port.addresses, port.hostname, leases)
        entry = bridge_xml.with_router(entry, wanted=port.gets_router)
        if entry != before:
            await in_thread(self._folder.write_entry, port.name, entry)

    def _check_number_is_free(self, number: int) -> None:
        """A host sends only to those that have the same bridge, so no other can mix two up."""
        for other in bridge_folders(self._options.networks_dir):
            if other != self._folder and other.number() == number:
                raise Transient(
                    f"its Network has the tunnel number {number}, as another on this host has: "
                    "make the Network anew"
                )

    async def _check_no_overlap(self, subnets: Sequence[Subnet]) -> None:
        taken: list[tuple[Subnet, str]] = []
        for folder in await in_thread(bridge_folders, self._options.networks_dir):
            if xml := await self._hypervisor.network(folder.path.name).running_xml():
                theirs = bridge_xml.subnets_in(xml)
                taken += [(subnet, "another Network on this host") for subnet in theirs]
        for route, device in await in_thread(host_routes):
            taken.append((route, f"the host's route on {device}"))
        for subnet in subnets:
            for other, owner in taken:
                if overlap(subnet, other):
                    raise Transient(f"subnet {subnet} overlaps {other}, of {owner}")


def _check_addresses_are_free(port: Port, entries: Mapping[str, str]) -> None:
    others = "".join(text for name, text in entries.items() if name != port.name)
    taken = set(re.split(r"[][,\s]+", others))
    for address in port.addresses:
        if str(address) in taken:
            raise Transient(f"another NIC of its Network already has {address}")


def _are_within(addresses: Sequence[Address], subnets: Sequence[Subnet]) -> bool:
    return all(
        any(address in subnet and address != gateway(subnet) for subnet in subnets)
        for address in addresses
    )


def _refuses_dns(address: Address) -> bool:
    """Whether the kernel says that nothing listens there. The probe never leaves the host."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as probe:
        try:
            # This fails if the address is not ours, as when libvirt has a namespace of its own.
            probe.bind((str(address), 0))
            probe.connect((str(address), _DNS_PORT))
            probe.send(b"\0")
            probe.recv(1)
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False
