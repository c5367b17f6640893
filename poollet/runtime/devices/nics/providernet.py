"""A libvirt network that the operator made, named by the Network's provider ID."""

import re
from xml.etree import ElementTree

from iri.identity import Message
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Transient
from poollet.runtime.devices.driver import Driver
from poollet.runtime.domain.markup import tag
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import quoted, require
from poollet.runtime.networks.firewall import Firewall


class ProviderNetworks(Driver):
    """The network plug-in `providernet`."""

    def __init__(self, hypervisor: Hypervisor, firewall: Firewall) -> None:
        self._firewall = firewall
        self._hypervisor = hypervisor

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.NetworkInterface)
        require(
            re.fullmatch(r"[ -.0-~]{1,255}", message.network_id),
            f"its Network's providerID {quoted(message.network_id)} must name a libvirt network",
        )

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        name = device.nic.network_id
        xml = await self._hypervisor.network(name).running_xml()
        if not xml:
            raise Transient(f"the libvirt network {quoted(name)} is missing or not started")
        network = ElementTree.fromstring(xml)
        bridge = network.find("bridge")
        is_a_lan = network.find("forward[@mode='bridge']") is not None
        if bridge is not None and not is_a_lan:
            await self._firewall.guard(bridge=bridge.attrib["name"])
        return PreparedDevice(tag("interface", tag("source", network=name), type="network"))
