"""A libvirt network that the operator made, named by the Network's provider ID."""

import re

from iri.base.errors import Transient
from iri.identity import Message
from iri.runtime.driver import Driver, Plug
from iri.runtime.hypervisor import Hypervisor
from iri.runtime.markup import tag
from iri.runtime.record import Device, Record
from iri.runtime.validation import quoted, require
from iri.v1alpha1 import machine_pb2 as iri


class ProviderNetworks(Driver):
    def __init__(self, hypervisor: Hypervisor) -> None:
        self._hypervisor = hypervisor

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.NetworkInterface)
        require(
            re.fullmatch(r"[ -.0-~]{1,255}", message.network_id),
            f"its Network's providerID {quoted(message.network_id)} must name a libvirt network",
        )

    async def prepare(self, record: Record, device: Device) -> Plug:
        name = device.nic.network_id
        if not await self._hypervisor.network(name).running_xml():
            raise Transient(f"the libvirt network {quoted(name)} is missing or not started")
        return Plug(tag("interface", tag("source", network=name), type="network"))
