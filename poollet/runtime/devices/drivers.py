"""Which driver serves which device."""

from collections.abc import Mapping
from dataclasses import dataclass

from iri.identity import Message
from iri.keys import LAN_BRIDGE, LAN_DNS, LAN_GATEWAY, LAN_VLAN, NAT, PLUGIN
from iri.service import Invalid
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.devices.cdroms import CdRoms
from poollet.runtime.devices.driver import Driver
from poollet.runtime.devices.volumes.local import LocalDisks
from poollet.runtime.model.device import Device
from poollet.runtime.model.validation import quoted, require
from poollet.runtime.options import RuntimeOptions

_READ_BY = {
    NAT: ["bridge"],
    LAN_BRIDGE: ["lan"],
    LAN_VLAN: ["lan"],
    LAN_GATEWAY: ["lan"],
    LAN_DNS: ["lan", "ovn"],
}


@dataclass(frozen=True)
class Drivers:
    """All of this host's drivers."""

    local: LocalDisks
    remote: Mapping[str, Driver]  # by the name in a volume's connection
    networks: Mapping[str, Driver]  # by the name of the plug-in
    cdroms: CdRoms
    options: RuntimeOptions

    @property
    def all(self) -> list[Driver]:
        return [self.local, *self.remote.values(), *self.networks.values()]

    def of(self, device: Device) -> Driver:
        if device.kind == "nic":
            return self.networks[device.plugin or self.options.network_plugin]
        if device.kind == "cdrom":
            return self.cdroms
        return self.serving(device.sent)

    def serving(self, message: Message) -> Driver:
        """For a device that is new."""
        if isinstance(message, iri.NetworkInterface):
            return self.networks[self.plugin_for(message)]
        if not message.HasField("connection"):
            return self.local
        name = message.connection.driver
        if name not in self.remote:
            raise Invalid(
                f"there is no volume driver {quoted(name)}, only {', '.join(self.remote)}"
            )
        return self.remote[name]

    def plugin_for(self, nic: iri.NetworkInterface) -> str:
        """For a NIC that is new: the plug-in that its Network names, else the host's."""
        name = nic.attributes.get(PLUGIN) or self.options.network_plugin
        allowed = self.options.network_plugins
        require(
            name in allowed,
            f"its Network asks for the plug-in {quoted(name)}, "
            f"and this host allows only {', '.join(allowed)}",
        )
        return name

    def check(self, message: Message, present: Device | None) -> None:
        """Raises `Invalid` for what can never work. `present` is the device that it updates."""
        if isinstance(message, iri.Volume):
            self.serving(message).check(message)
            return
        plugin = present.plugin if present and present.plugin else self.plugin_for(message)
        self._check_settings(message, plugin)
        self.networks[plugin].check(message)

    def _check_settings(self, nic: iri.NetworkInterface, plugin: str) -> None:
        """Refuses what the NIC's Network says, and this plug-in would ignore."""
        asked = nic.attributes.get(PLUGIN) or plugin
        require(asked == plugin, f"it keeps the plug-in {plugin} that made it: detach it first")
        for setting, readers in _READ_BY.items():
            is_ignored = setting in nic.attributes and plugin not in readers
            reader = " or ".join(readers)
            require(not is_ignored, f"its Network has {setting}, which needs the plug-in {reader}")
