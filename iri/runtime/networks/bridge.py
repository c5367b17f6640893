"""One libvirt network for each Network, made on first use and removed after the last."""

import asyncio
import functools
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from iri.base.errors import Transient
from iri.base.files import make_dir, remove_dir, write_file
from iri.base.options import Subnet
from iri.base.tasks import in_thread
from iri.identity import Message, network_number, network_uid
from iri.keys import SUBNETS
from iri.runtime.driver import Driver, Plug
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.markup import tag
from iri.runtime.networks import bridge_xml
from iri.runtime.networks.dhcp_watch import DhcpWatch
from iri.runtime.networks.netlink import host_routes
from iri.runtime.networks.stray_chains import clear_stray_chains
from iri.runtime.networks.subnets import addresses_of, check_addresses, gateway, overlap, subnets_of
from iri.runtime.networks.tunnels import NUMBER, Tunnels
from iri.runtime.options import RuntimeOptions
from iri.runtime.record import Device, Record
from iri.runtime.validation import require
from iri.v1alpha1 import machine_pb2 as iri

_READABLE_DIR, _READABLE = 0o755, 0o644  # dnsmasq reads the entries as another user


class Bridges(Driver):
    """Each NIC has a file in its network's folder: its DHCP entry, and its hold on the network."""

    def __init__(self, options: RuntimeOptions, hypervisor: Hypervisor, tunnels: Tunnels) -> None:
        self._tunnels = tunnels
        self._options = options
        self._hypervisor = hypervisor
        self._root = options.state_dir / "networks"
        self._changing = asyncio.Lock()
        self._dhcp = DhcpWatch(hypervisor, self._changing)

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.NetworkInterface)
        require(network_uid(message) or message.network_id, "it names no Network")
        check_addresses(message, self._options.bridge_allowed_subnets)

    def check_update(self, old: Message, new: Message) -> None:
        assert isinstance(old, iri.NetworkInterface)
        assert isinstance(new, iri.NetworkInterface)
        require(bridge_name(old) == bridge_name(new), "its Network was made anew: detach it first")

    async def prepare(self, record: Record, device: Device) -> Plug:
        nic, mac = device.nic, record.mac(device)
        name, addresses = bridge_name(nic), addresses_of(nic)
        network, entry = self._hypervisor.network(name), self._entry(record, device)
        async with self._changing:
            self._check_unused(entry, nic)
            running = await network.running_xml()
            if running and not _serves(running, nic):
                if any(other != entry for other in _entries(entry.parent)) or entry.exists():
                    raise Transient(
                        "an address is outside the subnets with which its Network runs on this "
                        f"host: list all of them in the Network's {SUBNETS} before its first use"
                    )
                await network.destroy()
                running = None
            if not running:
                await self._check_no_overlap(name, subnets_of(nic))
            if not entry.exists():
                leases = await network.leases() if running else {}
                text = bridge_xml.dhcp_entry(mac, addresses, record.guest_name, leases)
                make_dir(entry.parent, _READABLE_DIR)
                await in_thread(lambda: write_file(entry, text.encode(), _READABLE))
            await self._choose_router(record, besides=name)
            if running:
                await network.reload_dhcp(bridge_xml.RELOAD_MARK)
            else:
                nat, mtu = self._options.bridge_nat, self._tunnels.mtu
                await network.create(
                    bridge_xml.network_xml(name, subnets_of(nic), entry.parent, mtu, nat=nat)
                )
            file, number = entry.with_name(NUMBER), str(network_number(nic)).encode()
            if not file.exists() or file.read_bytes() != number:
                await in_thread(lambda: write_file(file, number, _READABLE))
            self._tunnels.mend()
            subnets = bridge_xml.subnets_in(running) if running else subnets_of(nic)
            self._dhcp.add(name, gateway(subnets[0]))
        own_filter = _filter_name(record, device)
        await self._hypervisor.define_filter(
            own_filter, bridge_xml.filter_xml(own_filter, mac, addresses)
        )
        source, rules = tag("source", network=name), tag("filterref", filter=own_filter)
        return Plug(tag("interface", source, rules, type="network"), f"bridge://{name}/{mac}")

    async def has_remains(self, record: Record, device: Device) -> bool:
        """A libvirtd that died may leave the rules on a tap's name, for the next guest with it."""
        return await self._hypervisor.is_filter_bound(_filter_name(record, device))

    async def sweep(self, record: Record, device: Device) -> None:
        await self._hypervisor.unbind_filter(_filter_name(record, device))

    async def release(self, record: Record, device: Device) -> None:
        network, entry = (
            self._hypervisor.network(bridge_name(device.nic)),
            self._entry(record, device),
        )
        await self._hypervisor.remove_filter(_filter_name(record, device))
        async with self._changing:
            entry.unlink(missing_ok=True)
            await self._choose_router(record, besides=entry.parent.name)
            if not _entries(entry.parent):
                self._dhcp.remove(entry.parent.name)
                await network.destroy()
                remove_dir(entry.parent)
                self._tunnels.mend()
            elif await network.running_xml():
                await network.reload_dhcp(bridge_xml.RELOAD_MARK)

    async def run(self) -> None:
        await self._dhcp.run()

    async def libvirt_returned(self) -> None:
        if self._root.exists():
            await clear_stray_chains(self._hypervisor)

    async def _choose_router(self, record: Record, besides: str) -> None:
        """Only the first NIC with IPv4 gets a default route. The caller reloads `besides`."""
        nics = [
            device
            for device in record.nics
            if device.plugin == "bridge" and any("." in ip for ip in device.nic.ips)
        ]
        for device in [] if record.deleted_at else nics:
            entry = self._entry(record, device)
            if not entry.exists():
                continue
            # Without a router, a NIC would not reach the other subnets of its own Network.
            has_several_subnets = sum(each.version == 4 for each in subnets_of(device.nic)) > 1
            before = entry.read_text()
            after = bridge_xml.with_router(before, wanted=device is nics[0] or has_several_subnets)
            if after != before:
                await in_thread(functools.partial(write_file, entry, after.encode(), _READABLE))
                network = self._hypervisor.network(entry.parent.name)
                if entry.parent.name != besides and await network.running_xml():
                    await network.reload_dhcp(bridge_xml.RELOAD_MARK)

    def _entry(self, record: Record, device: Device) -> Path:
        return self._root / bridge_name(device.nic) / f"{record.id}-{device.short_name}"

    def _check_unused(self, entry: Path, nic: iri.NetworkInterface) -> None:
        others = "".join(other.read_text() for other in _entries(entry.parent) if other != entry)
        taken = set(re.split(r"[][,\s]+", others))
        for address in addresses_of(nic):
            if str(address) in taken:
                raise Transient(f"another NIC of its Network already has {address}")

    async def _check_no_overlap(self, name: str, subnets: Sequence[Subnet]) -> None:
        taken = [
            (subnet, "another Network on this host")
            for folder in self._root.glob("*/")
            if folder.name != name
            and (running := await self._hypervisor.network(folder.name).running_xml())
            for subnet in bridge_xml.subnets_in(running)
        ]
        routes = await in_thread(host_routes)
        taken += [(route, f"the host's route on {device}") for route, device in routes]
        for subnet in subnets:
            for other, owner in taken:
                if overlap(subnet, other):
                    raise Transient(f"subnet {subnet} overlaps {other}, of {owner}")


def bridge_name(nic: iri.NetworkInterface) -> str:
    """The same on every host, and within the 15 characters of an interface's name."""
    return "plt" + hashlib.sha256((network_uid(nic) or nic.network_id).encode()).hexdigest()[:12]


def _filter_name(record: Record, device: Device) -> str:
    return f"poollet-{record.id}-{device.short_name}"


def _entries(folder: Path) -> list[Path]:
    return list(folder.glob("[!.]*"))


def _serves(network: str, nic: iri.NetworkInterface) -> bool:
    subnets = bridge_xml.subnets_in(network)
    return all(
        any(address in subnet and address != gateway(subnet) for subnet in subnets)
        for address in addresses_of(nic)
    )
