"""QEMU's user-mode network: each guest gets out by NAT, and nothing gets in."""

from poollet.runtime.devices.driver import Driver
from poollet.runtime.domain.markup import tag
from poollet.runtime.model.device import Device
from poollet.runtime.model.plug import Plug
from poollet.runtime.model.record import Record


class Isolated(Driver):
    async def prepare(self, record: Record, device: Device) -> Plug:
        return Plug(tag("interface", type="user"))
