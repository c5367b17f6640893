"""What the reconciler sees for a Machine, and would do next. It changes nothing."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from iri.identity import Message
from iri.service import NotFound, Refused, RuntimeService, Unsupported
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api.compute import Machine, MachineClass
from poollet.kube.client import Kube
from poollet.machine import scope
from poollet.machine.creation import find_class, require_no_earlier_vm
from poollet.machine.diff import diff
from poollet.machine.inputs import gather
from poollet.machine.problems import past_refusals, refusal_problem, rewound, waits, without_effect
from poollet.machine.resolve import Unknown, resolve
from poollet.options import AgentOptions


class DeviceRow(Struct):
    kind: str
    name: str
    desired: str
    existing: str
    state: str


class Explanation(Struct, rename="camel"):
    machine: str
    state: str
    vm: str = ""
    waits_for: list[str] = []
    devices: list[DeviceRow] = []
    next_calls: list[str] = []
    pool: str = ""


async def explain(
    kube: Kube, runtime: RuntimeService, options: AgentOptions, machine: Machine
) -> Explanation:
    if not scope.is_handled(machine, options):
        return _as_reported(machine, options)
    result = Explanation(str(machine.key), machine.status.state, pool=machine.pool)
    vms = scope.vms_of(machine, await runtime.list_machines(labels=scope.name_labels(machine.key)))
    vm = vms[0] if vms else None
    inputs = await gather(machine, lambda need: kube.get(*need), with_ignition=not vm)
    desired = resolve(machine, inputs, vm, options)
    problems = waits(machine, desired)

    if machine.deleting:
        problems = []
        if not (vm and vm.metadata.deleted_at):
            result.next_calls.append("delete the VM" if vm else "remove the finalizer")
    elif vm:
        calls = diff(desired, vm)
        result.next_calls += map(str, calls)
        problems += without_effect(machine, vm)
        problems += filter(None, [rewound(machine, vm, calls)])
    else:
        classes = {each.key: each for each in (await kube.list(MachineClass))[0]}
        try:
            require_no_earlier_vm(machine)
            class_name = await find_class(runtime, machine, classes, offer=False)
            result.next_calls += [] if problems else [f'create a VM of class "{class_name}"']
        except Refused as refusal:
            problems.append(refusal_problem(machine, refusal))

    seen = await _with_real_sizes(runtime, vm) if vm else iri.Machine()
    said = [
        *(problem.message for problem in problems),
        *(each.message for each in seen.status.machine_conditions if each.status == "False"),
    ]
    said += [old for old in past_refusals(machine) if not any(old in text for text in said)]
    result.vm, result.waits_for = seen.metadata.id, list(dict.fromkeys(filter(None, said)))
    result.devices = [
        *_rows("volume", desired.volumes, seen.spec.volumes, seen.status.volumes),
        *_rows("NIC", desired.nics, seen.spec.network_interfaces, seen.status.network_interfaces),
    ]
    return result


def _as_reported(machine: Machine, options: AgentOptions) -> Explanation:
    """A Machine that is not ours, by what its own host or the scheduler has said."""
    status = machine.status
    said = [each.message for each in status.conditions if each.message]
    if not (said or status.observed_generation):
        reader = f"the agent of pool {machine.pool}" if machine.pool else "a scheduler"
        said = [f"{reader} has not seen it yet: does one run?"]
    if machine.pool == options.pool_name:
        said = [scope.why_not_handled(machine, options)]
    rows = [DeviceRow("volume", each.name, "", "", each.state) for each in status.volumes]
    rows += [DeviceRow("NIC", each.name, "", "", each.state) for each in status.network_interfaces]
    return Explanation(
        str(machine.key),
        status.state,
        vm=status.machine_id.rpartition("/")[2],
        waits_for=list(dict.fromkeys(said)),
        devices=rows,
        pool=machine.pool,
    )


async def _with_real_sizes(runtime: RuntimeService, vm: iri.Machine) -> iri.Machine:
    """A disk may be larger than was asked for, since it never shrinks."""
    real = copy.deepcopy(vm)
    with contextlib.suppress(Unsupported, NotFound):
        sizes = await runtime.disk_sizes(vm.metadata.id)
        for volume in real.spec.volumes:
            if volume.name in sizes:
                volume.local_disk.size_bytes = sizes[volume.name]
    return real


def _rows(
    kind: str,
    desired: Mapping[str, Message | Unknown],
    in_spec: Iterable[Message],
    in_status: Iterable[iri.VolumeStatus | iri.NetworkInterfaceStatus],
) -> Iterator[DeviceRow]:
    existing = {each.name: each for each in in_spec}
    states = {each.name: "Attached" if each.state else "Pending" for each in in_status}
    for name in {**desired, **existing, **states}:
        state = states.get(name, "") if name in existing or name not in states else "Detaching"
        yield DeviceRow(
            kind, name, _summary(desired.get(name)), _summary(existing.get(name)), state
        )


def _summary(device: Message | Unknown | None) -> str:
    """It leaves out keys."""
    match device:
        case iri.NetworkInterface():
            parts = [",".join(device.ips) or "no address", device.network_id]
        case iri.Volume() if device.HasField("connection"):
            parts = [device.device, device.connection.driver, device.connection.handle]
        case iri.Volume():
            size = device.local_disk.size_bytes
            image = device.local_disk.image.image
            parts = [device.device, image or "empty", f"{size / 2**20:g}Mi" if size else ""]
        case _:
            parts = ["unknown" if device else "absent"]
    return " ".join(filter(None, parts))
