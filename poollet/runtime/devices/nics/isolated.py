"""QEMU's user-mode network: each guest gets out by NAT, and nothing gets in."""

from collections.abc import Callable

from poollet.runtime.devices.driver import Driver
from poollet.runtime.domain.markup import tag
from poollet.runtime.host.survey import Host
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.networks.firewall import Firewall


class Isolated(Driver):
    """The network plug-in `isolated`."""

    def __init__(self, firewall: Firewall, host: Callable[[], Host]) -> None:
        self._firewall = firewall
        self._host = host

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        await self._firewall.guard_user_mode(self._host().qemu_user)
        return PreparedDevice(tag("interface", type="user"))
