"""Which driver serves which device."""

from collections.abc import Mapping
from dataclasses import dataclass

from iri.identity import Message
from iri.runtime.driver import Driver
from iri.runtime.record import Device
from iri.runtime.validation import quoted
from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri


@dataclass(frozen=True)
class Drivers:
    local: Driver
    remote: Mapping[str, Driver]  # by the name in a volume's connection
    network: Driver

    def of(self, device: Device) -> Driver:
        return self.serving(device.sent)

    def serving(self, message: Message) -> Driver:
        if isinstance(message, iri.NetworkInterface):
            return self.network
        if not message.HasField("connection"):
            return self.local
        name = message.connection.driver
        if name not in self.remote:
            raise Invalid(
                f"there is no volume driver {quoted(name)}, only {', '.join(self.remote)}"
            )
        return self.remote[name]
