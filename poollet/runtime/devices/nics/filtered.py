"""What the plug-ins share whose NICs are behind a filter of their own."""

from xml.etree.ElementTree import Element

from poollet.base.tasks import several_at_once
from poollet.runtime.devices.driver import Driver
from poollet.runtime.domain.markup import tag
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.device import Device
from poollet.runtime.model.record import Record
from poollet.runtime.networks.bridge_xml import filter_xml
from poollet.runtime.networks.firewall import Firewall
from poollet.runtime.networks.subnets import addresses_of
from poollet.runtime.options import RuntimeOptions


class FilteredNics(Driver):
    """A plug-in that defines and removes a libvirt filter for each NIC."""

    def __init__(self, options: RuntimeOptions, hypervisor: Hypervisor, firewall: Firewall) -> None:
        self._firewall = firewall
        self._options = options
        self._hypervisor = hypervisor

    async def define_filter(self, record: Record, device: Device) -> Element:
        """Gives the reference to it, for the NIC's XML."""
        name = _filter_name(record, device)
        rules = filter_xml(name, record.mac(device), addresses_of(device.nic))
        guarding = [self._firewall.guard()] if device.nic.ips else []
        await several_at_once([*guarding, self._hypervisor.define_filter(name, rules)])
        return tag("filterref", filter=name)

    async def has_remains(self, record: Record, device: Device) -> bool:
        """A libvirtd that died may leave the rules on a tap's name, for the next guest with it."""
        return await self._hypervisor.is_filter_bound(_filter_name(record, device))

    async def sweep(self, record: Record, device: Device) -> None:
        await self._hypervisor.unbind_filter(_filter_name(record, device))

    async def release(self, record: Record, device: Device) -> None:
        await self._hypervisor.remove_filter(_filter_name(record, device))


def _filter_name(record: Record, device: Device) -> str:
    return f"poollet-{record.id}-{device.short_name}"
