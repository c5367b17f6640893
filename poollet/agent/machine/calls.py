"""The calls by which the agent changes a VM."""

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
                await runtime.update_network_interface(machine_id, nic)
            case "detach", iri.NetworkInterface() as nic:
                await runtime.detach_network_interface(machine_id, nic.name)


@dataclass(frozen=True)
class PowerCall:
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
class MetadataCall:
    what: Literal["labels", "annotations"]
    entries: Mapping[str, str]
    verb = "update"
    takes_away = False

    def __str__(self) -> str:
        return f"update {self.what}"

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        if self.what == "labels":
            await runtime.update_machine_labels(machine_id, self.entries)
        else:
            await runtime.update_machine_annotations(machine_id, self.entries)


@dataclass(frozen=True)
class ResizeCall:
    class_name: str
    verb = "resize"
    takes_away = False

    def __str__(self) -> str:
        return f'resize to class "{self.class_name}"'

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        await runtime.resize(machine_id, self.class_name)


@dataclass(frozen=True)
class ProfileCall:
    profile: extension.Profile
    verb = "change"
    takes_away = True  # it may eject a disc

    def __str__(self) -> str:
        return "change its profile"

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        await runtime.set_profile(machine_id, self.profile)


@dataclass(frozen=True)
class RestartCall:
    requested_at: int
    verb = "restart"
    takes_away = True

    def __str__(self) -> str:
        return "restart"

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        await runtime.restart(machine_id, self.requested_at)


@dataclass(frozen=True, repr=False)  # it has a target's keys
class RestoreCall:
    restore: extension.Restore
    verb = "restore"
    takes_away = True

    def __str__(self) -> str:
        return "restore its disks" if self.restore.requested_at else "withdraw its restore"

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        await runtime.restore_machine(machine_id, self.restore)


@dataclass(frozen=True)
class HookCall:
    hook: extension.Hook
    verb = "run"
    takes_away = False

    def __str__(self) -> str:
        return "run its hook" if self.hook.id else "end its hook"

    async def send(self, runtime: RuntimeService, machine_id: str) -> None:
        await runtime.set_hook(machine_id, self.hook)


Call = (
    DeviceCall
    | PowerCall
    | MetadataCall
    | ResizeCall
    | ProfileCall
    | RestartCall
    | RestoreCall
    | HookCall
)
