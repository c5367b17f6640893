"""Puts a tap on OVN's bridge, under the NIC's UID. The controller does all the rest."""

import asyncio
import re
from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element

from iri.identity import Message, network_uid, nic_uid
from iri.ovn import handle_for
from iri.v1alpha1 import machine_pb2 as iri
from poollet import ovs
from poollet.base.errors import Transient
from poollet.runtime.devices.driver import Driver
from poollet.runtime.domain.markup import tag
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import require
from poollet.runtime.networks import ovn_host_port
from poollet.runtime.networks.firewall import Firewall

_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UNTIL_INSTALLED = 20  # seconds


class OvnNics(Driver):
    """The network plug-in `ovn`."""

    def __init__(self, records: Callable[[], Iterable[Record]], firewall: Firewall) -> None:
        self._firewall = firewall
        self._records = records

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.NetworkInterface)
        is_known = _UID.fullmatch(nic_uid(message)) and _UID.fullmatch(network_uid(message))
        require(is_known, "the ovn plug-in needs a NetworkInterface and a Network behind it")

    def check_update(self, old: Message, new: Message) -> None:
        assert isinstance(old, iri.NetworkInterface)
        assert isinstance(new, iri.NetworkInterface)
        is_same = nic_uid(old) == nic_uid(new) and network_uid(old) == network_uid(new)
        require(is_same, "it or its Network was made anew: detach it first")

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        bridge = ovs.integration_bridge(await ovs.settings())
        found = await ovs.find("Bridge", "datapath_type", f"name={ovs.quoted(bridge)}")
        if not found:
            raise Transient(f"the host has no bridge {bridge} of OVN's: see `poollet doctor`")
        await self._firewall.guard()
        port = tag("parameters", interfaceid=nic_uid(device.nic))
        xml = tag(
            "interface",
            tag("source", bridge=bridge),
            tag("virtualport", port, type="openvswitch"),
            _without_offloads() if found[0]["datapath_type"] == "netdev" else None,
            type="bridge",
        )
        return PreparedDevice(xml, handle=handle_for(record.mac(device)))

    async def before_arrival(self, record: Record, device: Device) -> None:
        conditions = (
            f"external_ids:iface-id={nic_uid(device.nic)}",
            "external_ids:ovn-installed=true",
        )
        try:
            async with asyncio.timeout(_UNTIL_INSTALLED):
                while not await ovs.find("Interface", "name", *conditions):
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise Transient("OVN has not set its port up on this host") from None

    async def release(self, record: Record, device: Device) -> None:
        network = network_uid(device.nic)
        users = (
            (each.id, nic)
            for each in self._records()
            for nic in each.nics
            if not each.deleted_at and network_uid(nic.nic) == network
        )
        if all(user == (record.id, device) for user in users):
            await ovn_host_port.remove(network)


def _without_offloads() -> Element:
    """The userspace datapath completes no checksums, and TCP would fail in silence."""
    off = dict.fromkeys(("csum", "tso4", "tso6", "ecn", "ufo"), "off")
    return tag("driver", tag("host", gso="off", **off), tag("guest", **off))
