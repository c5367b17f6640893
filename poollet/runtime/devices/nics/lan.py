"""Puts a NIC on a bridge that the host already has, if the operator has opened that to it."""

from iri.identity import Message
from iri.keys import MACHINE_NAMESPACE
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


class LanNics(FilteredNics):
    """The network plug-in `lan`."""

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.NetworkInterface)
        lan_of(message)

    def check_update(self, old: Message, new: Message) -> None:
        assert isinstance(old, iri.NetworkInterface)
        assert isinstance(new, iri.NetworkInterface)
        is_same = lan_of(old).bridge == lan_of(new).bridge
        require(is_same, "its Network now names another bridge: detach it first")

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        bridge = lan_of(device.nic).bridge
        namespace = record.labels.get(MACHINE_NAMESPACE, "")
        if not self._options.is_lan_open(bridge, namespace):
            raise Lasting(
                f"the bridge {bridge} is not open to this namespace: "
                f"the host's operator opens it by --open-lan {bridge}:{namespace}"
            )
        if not await in_thread(netlink.is_bridge, bridge):
            raise Transient(f"the host has no bridge {bridge}")
        own_filter = await self.define_filter(record, device)
        xml = tag("interface", tag("source", bridge=bridge), own_filter, type="bridge")
        return PreparedDevice(xml, handle=f"lan://{bridge}/{record.mac(device)}")
