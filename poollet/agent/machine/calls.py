"""Each change to a VM as a value, so that it can be planned and shown before it is sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from iri.identity import Message
from iri.service import RuntimeService
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri

Noun = Literal["volume", "NIC"]


@dataclass(frozen=True)
class DeviceCall:
    """Attaches, updates or detaches one volume or NIC."""

    verb: Literal["attach", "update", "detach"]
    device: Message

    @property
    def noun(self) -> Noun:
        return "volume" if isinstance(self.device, iri.Volume) else "NIC"

    @property
    def takes_away(self) -> bool:
        return self.verb == "detach"

    def __str__(self) -> str:
        return f'{self.verb} {self.noun} "{self.device.name}"'

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        match self.verb, self.device:
            case "attach", iri.Volume() as volume:
                await runtime.attach_volume(machine_id, volume)
            case "update", iri.Volume() as volume:
                await runtime.update_volume(machine_id, volume)
            case "detach", iri.Volume() as volume:
                await runtime.detach_volume(machine_id, volume.name)
            case "attach", iri.NetworkInterface() as nic:
                await runtime.attach_network_interface(machine_id, nic)
            case "update", iri.NetworkInterface() as nic:
                await runtime.update_vm(machine_id, extension.Update(nic=nic))
            case "detach", iri.NetworkInterface() as nic:
                await runtime.detach_network_interface(machine_id, nic.name)


@dataclass(frozen=True)
class PowerCall:
    """Switches a VM on or off."""

    power: iri.Power
    verb = "power"

    @property
    def takes_away(self) -> bool:
        return self.power == iri.POWER_OFF

    def __str__(self) -> str:
        return "power off" if self.takes_away else "power on"

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        await runtime.update_machine_power(machine_id, self.power)


@dataclass(frozen=True)
class AnnotationsCall:
    """Replaces a VM's annotations."""

    annotations: Mapping[str, str]
    verb = "update"
    takes_away = False

    def __str__(self) -> str:
        return "update annotations"

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        await runtime.update_machine_annotations(machine_id, self.annotations)


# By the field of an update: its verb, and what it says to people.
_WORDS = {
    "labels": ("update", "labels"),
    "class_name": ("resize", 'to class "{0.class_name}"'),
    "profile": ("change", "its profile"),
    "restart_at": ("restart", ""),
    "hook": ("run", "its hook"),
}


@dataclass(frozen=True)
class UpdateCall:
    """A change that only our own runtime takes."""

    update: extension.Update

    @property
    def change(self) -> str:
        return str(self.update.WhichOneof("change"))

    @property
    def verb(self) -> str:
        return _WORDS[self.change][0]

    @property
    def takes_away(self) -> bool:
        return self.change in ("profile", "restart_at")  # a profile may eject a disc

    def __str__(self) -> str:
        return " ".join(_WORDS[self.change]).format(self.update).strip()

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        await runtime.update_vm(machine_id, self.update)


Call = DeviceCall | PowerCall | AnnotationsCall | UpdateCall
