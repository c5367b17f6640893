"""From what a VM should have and what it has, to calls on the runtime."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from iri import keys
from iri.identity import Message, is_same_device
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.calls import AnnotationsCall, Call, DeviceCall, PowerCall, UpdateCall
from poollet.agent.machine.desired.resolve import Desired, Unknown

M = TypeVar("M", iri.Volume, iri.NetworkInterface)


def diff(desired: Desired, vm: iri.Machine) -> list[Call]:
    spec = vm.spec
    status = vm.status
    calls: list[Call] = [
        *diff_devices(desired.volumes, spec.volumes, leaving(spec.volumes, status.volumes)),
        *diff_devices(
            desired.nics,
            spec.network_interfaces,
            leaving(spec.network_interfaces, status.network_interfaces),
        ),
    ]
    # A guest that is off must not boot between the two rounds of a replug.
    returning = leaving(spec.volumes, status.volumes) & desired.volumes.keys()
    is_replugging = bool(returning) or any(call.takes_away for call in calls)
    would_boot = desired.power == iri.POWER_ON and status.state != iri.MACHINE_RUNNING
    if desired.power != spec.power and not (would_boot and is_replugging):
        calls.append(PowerCall(desired.power))
    if _comparable(desired.annotations) != _comparable(vm.metadata.annotations):
        calls.append(AnnotationsCall(desired.annotations))
    if desired.labels != dict(vm.metadata.labels):
        calls.append(UpdateCall(extension.Update(labels={"labels": desired.labels})))
    return calls


def _comparable(annotations: Mapping[str, str]) -> dict[str, str]:
    """Only IronCore's agent goes by the VM's generation, and mends it when it takes over."""
    return {key: value for key, value in annotations.items() if key != keys.VM_GENERATION}


def diff_devices(
    desired: Mapping[str, M | Unknown], existing: Iterable[M], still_leaving: Collection[str] = ()
) -> Iterator[DeviceCall]:
    """A replug takes two rounds: the new device comes once the runtime shows the old one gone."""
    present = {device.name: device for device in existing}
    for name, device in present.items():
        wanted = desired.get(name)
        if isinstance(wanted, Unknown):
            continue
        if wanted is None or not is_same_device(device, wanted):
            yield DeviceCall("detach", device)
        elif wanted != device:
            yield DeviceCall("update", wanted)
    known = (wanted for wanted in desired.values() if not isinstance(wanted, Unknown))
    for new in _find_new(known, present.values()):
        if new.name not in present and new.name not in still_leaving:
            yield DeviceCall("attach", new)


def leaving(
    in_spec: Iterable[Message], in_status: Iterable[iri.VolumeStatus | iri.NetworkInterfaceStatus]
) -> set[str]:
    """Devices that were detached, but that the runtime has yet to show gone."""
    return {each.name for each in in_status} - {each.name for each in in_spec}


def find_new_iri_volumes(
    desired: Iterable[iri.Volume], existing: Iterable[iri.Volume]
) -> list[iri.Volume]:
    """The desired volumes that must be attached: the missing, and the replaced."""
    return _find_new(desired, existing)


def find_new_iri_network_interfaces(
    desired: Iterable[iri.NetworkInterface], existing: Iterable[iri.NetworkInterface]
) -> list[iri.NetworkInterface]:
    """The desired NICs that must be attached: the missing, and any with a new address."""
    return _find_new(desired, existing)


def _find_new(desired: Iterable[M], existing: Iterable[M]) -> list[M]:
    present = {device.name: device for device in existing}
    return [d for d in desired if d.name not in present or not is_same_device(present[d.name], d)]
