"""QEMU's user-mode network: each guest gets out by NAT, and nothing gets in."""

from poollet.runtime.devices.driver import Driver
from poollet.runtime.domain.markup import tag
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record


class Isolated(Driver):
    """The network plug-in `isolated`."""

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        return PreparedDevice(tag("interface", type="user"))
