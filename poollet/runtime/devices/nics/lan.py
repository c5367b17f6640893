"""Puts a NIC on a bridge that the host already has, if the operator has opened that to it."""

from iri.identity import Message
from iri.keys import is_lan_open, lan_name
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Lasting, Transient
from poollet.base.tasks import in_thread
from poollet.runtime.devices.nics.filtered import FilteredNics
from poollet.runtime.domain.markup import tag
from poollet.runtime.model.device import Device
from poollet.runtime.model.lan import lan_of
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import require
from poollet.runtime.networks import netlink

_FIRST_TO_TAG = 11_000_000  # libvirt's version


class LanNics(FilteredNics):
    """The network plug-in `lan`."""

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.NetworkInterface)
        lan_of(message)

    def check_update(self, old: Message, new: Message) -> None:
        assert isinstance(old, iri.NetworkInterface)
        assert isinstance(new, iri.NetworkInterface)
        is_same = lan_name(old.attributes) == lan_name(new.attributes)
        require(is_same, "its Network now names another bridge or VLAN: detach it first")

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        bridge, vlan, *_ = lan_of(device.nic)
        lan = lan_name(device.nic.attributes)
        if not is_lan_open(self._options.open_lan, lan, record.namespace):
            raise Lasting(
                f"the bridge {lan} is not open to this namespace: "
                f"the host's operator opens it by --open-lan {lan}:{record.namespace}"
            )
        if not await in_thread(netlink.is_bridge, bridge):
            raise Transient(f"the host has no bridge {bridge}")
        if vlan:
            await self._require_vlans(bridge)
        own_filter = await self.define_filter(record, device)
        tagging = tag("vlan", tag("tag", id=vlan)) if vlan else None
        xml = tag("interface", tag("source", bridge=bridge), tagging, own_filter, type="bridge")
        return PreparedDevice(xml, handle=f"lan://{bridge}/{record.mac(device)}")

    async def _require_vlans(self, bridge: str) -> None:
        """On a bridge that filters none, the guest would be on the untagged LAN."""
        if await self._hypervisor.version() < _FIRST_TO_TAG:
            raise Lasting(
                "a VLAN tag needs libvirt 11, as Debian 13 has. Before that, "
                "give the VLAN a bridge of its own on the host, and name that"
            )
        if not await in_thread(netlink.filters_vlans, bridge):
            raise Transient(f"the bridge {bridge} is not VLAN-aware: it needs vlan_filtering")
