"""Puts a NIC on its Network's bridge, behind a filter that lets it send only as itself."""

import contextlib

from iri.identity import Message, bridge_of, network_number, network_uid
from iri.keys import NAT
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Transient
from poollet.base.tasks import in_thread
from poollet.runtime.devices.nics.filtered import FilteredNics
from poollet.runtime.domain.markup import tag
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import quoted, require
from poollet.runtime.networks import netlink
from poollet.runtime.networks.bridge import Bridge, Port
from poollet.runtime.networks.firewall import Firewall
from poollet.runtime.networks.host_networks import HostNetworks
from poollet.runtime.networks.stray_chains import clear_stray_chains
from poollet.runtime.networks.subnets import addresses_of, check_addresses, subnets_of
from poollet.runtime.networks.tunnels import Tunnels
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.tenants.tenants import Tenants


class BridgedNics(FilteredNics):
    """The network plug-in `bridge`."""

    def __init__(
        self,
        options: RuntimeOptions,
        hypervisor: Hypervisor,
        firewall: Firewall,
        networks: HostNetworks,
        tunnels: Tunnels,
        tenants: Tenants,
    ) -> None:
        super().__init__(options, hypervisor, firewall)
        self._tenants = tenants
        self._networks = networks
        self._tunnels = tunnels

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.NetworkInterface)
        require(network_uid(message) or message.network_id, "it names no Network")
        check_addresses(message, self._options.bridge_allowed_subnets)
        self._wants_nat(message)

    def check_update(self, old: Message, new: Message) -> None:
        assert isinstance(old, iri.NetworkInterface)
        assert isinstance(new, iri.NetworkInterface)
        require(bridge_name(old) == bridge_name(new), "its Network was made anew: detach it first")
        require(
            self._wants_nat(old) == self._wants_nat(new),
            f"its Network's {NAT} has changed: detach all NICs of that Network on this host first",
        )

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        self._tenants.require_own_subnets(record.namespace, subnets_of(device.nic))
        bridge = self._bridge(device)
        port = Port(
            name=_port_name(record, device),
            mac=record.mac(device),
            addresses=addresses_of(device.nic),
            hostname=record.guest_name,
            gets_router=_gets_router(record, device),
            subnets=subnets_of(device.nic),
            number=network_number(device.nic),
            nat=self._wants_nat(device.nic),
        )
        await bridge.join(port)
        await self._set_routers(record, besides=device)

        own_filter = await self.define_filter(record, device)
        xml = tag("interface", tag("source", network=bridge.name), own_filter, type="network")
        return PreparedDevice(xml, handle=f"bridge://{bridge.name}/{port.mac}")

    async def release(self, record: Record, device: Device) -> None:
        await super().release(record, device)
        await self._bridge(device).leave(_port_name(record, device))
        if not record.deleted_at:
            await self._set_routers(record, besides=device)

    async def before_arrival(self, record: Record, device: Device) -> None:
        await self._tunnels.until_joined(bridge_name(device.nic))

    async def in_use(self, record: Record, device: Device) -> None:
        """Asking for a guest that has arrived tells it the MAC of an older bridge."""
        if record.migration:
            with contextlib.suppress(OSError, Transient):  # its own ARP then finds out later
                await in_thread(netlink.neighbours, bridge_name(device.nic), device.nic.ips)

    async def libvirt_returned(self) -> None:
        if await in_thread(self._options.networks_dir.exists):
            await clear_stray_chains(self._hypervisor)

    def _wants_nat(self, nic: iri.NetworkInterface) -> bool:
        if NAT not in nic.attributes:
            return self._options.bridge_nat
        asked = nic.attributes[NAT]
        require(asked in ("true", "false"), f'{NAT} is "true" or "false", not {quoted(asked)}')
        may_ask = self._options.bridge_nat or self._options.bridge_nat_on_request
        require(asked == "false" or may_ask, "its Network asks for NAT, which this host forbids")
        return asked == "true"

    def _bridge(self, device: Device) -> Bridge:
        name = bridge_name(device.nic)
        return Bridge(name, self._options, self._hypervisor, self._networks, self._tunnels)

    async def _set_routers(self, record: Record, besides: Device) -> None:
        """When a NIC comes or goes, another may lose or gain the default route."""
        for nic in _nics_with_ipv4(record):
            if nic != besides:
                wanted = _gets_router(record, nic)
                await self._bridge(nic).set_router(_port_name(record, nic), wanted=wanted)


def bridge_name(nic: iri.NetworkInterface) -> str:
    return bridge_of(network_uid(nic) or nic.network_id)


def _port_name(record: Record, device: Device) -> str:
    return f"{record.id}-{device.short_name}"


def _nics_with_ipv4(record: Record) -> list[Device]:
    bridged = [device for device in record.nics if device.plugin == "bridge"]
    return [each for each in bridged if any(ip.version == 4 for ip in addresses_of(each.nic))]


def _gets_router(record: Record, device: Device) -> bool:
    """The first NIC does. So does one that needs it to reach its Network's other subnets."""
    ipv4_subnets = [subnet for subnet in subnets_of(device.nic) if subnet.version == 4]
    is_first = _nics_with_ipv4(record)[:1] == [device]
    return is_first or len(ipv4_subnets) > 1
