"""QEMU's user-mode network: each guest gets out by NAT, and nothing gets in."""

from iri.runtime.driver import Driver, Plug
from iri.runtime.markup import tag
from iri.runtime.record import Device, Record


class Isolated(Driver):
    async def prepare(self, record: Record, device: Device) -> Plug:
        return Plug(tag("interface", type="user"))
