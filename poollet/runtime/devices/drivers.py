"""Which driver serves which device."""

from collections.abc import Mapping
from dataclasses import dataclass

from iri.identity import Message
from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.devices.driver import Driver
from poollet.runtime.devices.volumes.local import LocalDisks
from poollet.runtime.model.device import Device
from poollet.runtime.model.validation import quoted


@dataclass(frozen=True)
class Drivers:
    local: LocalDisks
    remote: Mapping[str, Driver]  # by the name in a volume's connection
    networks: Mapping[str, Driver]  # by the name of the plug-in
    network_plugin: str  # for new NICs

    @property
    def all(self) -> list[Driver]:
        return [self.local, *self.remote.values(), *self.networks.values()]

    def of(self, device: Device) -> Driver:
        if device.kind == "nic":
            return self.networks[device.plugin or self.network_plugin]
        return self.serving(device.sent)

    def serving(self, message: Message) -> Driver:
        """For a device that is new."""
        if isinstance(message, iri.NetworkInterface):
            return self.networks[self.network_plugin]
        if not message.HasField("connection"):
            return self.local
        name = message.connection.driver
        if name not in self.remote:
            raise Invalid(
                f"there is no volume driver {quoted(name)}, only {', '.join(self.remote)}"
            )
        return self.remote[name]
