"""What the reconciler sees for a Machine, and would do next. It changes nothing."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from iri.identity import Message
from iri.service import Refused, RuntimeService
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api.compute import Machine, MachineClass
from poollet.kube.client import Kube
from poollet.machine import scope
from poollet.machine.creation import find_class, require_no_earlier_vm
from poollet.machine.diff import diff
from poollet.machine.inputs import gather
from poollet.machine.problems import past_refusals, refusal_problem, rewound, waits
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


async def explain(
    kube: Kube, runtime: RuntimeService, options: AgentOptions, machine: Machine
) -> Explanation:
    result = Explanation(str(machine.key), machine.status.state)
    if not scope.is_handled(machine, options):
        result.waits_for.append(_why_not_handled(machine, options))
        return result
    vms = scope.vms_of(machine, await runtime.list_machines(labels=scope.name_labels(machine.key)))
    vm = vms[0] if vms else None
    inputs = await gather(kube, machine, lambda _: None, with_ignition=not vm)
    desired = resolve(machine, inputs, vm, options)
    problems = waits(machine, desired)

    if machine.deleting:
        problems = []
        if not (vm and vm.metadata.deleted_at):
            result.next_calls.append("delete the VM" if vm else "remove the finalizer")
    elif vm:
        calls = diff(desired, vm)
        result.next_calls += map(str, calls)
        problems += filter(None, [rewound(machine, vm, calls)])
    else:
        classes = {each.key: each for each in (await kube.list(MachineClass))[0]}
        try:
            require_no_earlier_vm(machine)
            class_name = await find_class(runtime, machine, classes, offer=False)
            result.next_calls += [] if problems else [f'create a VM of class "{class_name}"']
        except Refused as refusal:
            problems.append(refusal_problem(machine, refusal))

    seen = vm or iri.Machine()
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


def _why_not_handled(machine: Machine, options: AgentOptions) -> str:
    if machine.pool != options.pool_name:
        return f"it is bound to pool {machine.pool}" if machine.pool else "it is bound to no pool"
    if scope.MANAGED_BY in machine.metadata.annotations:
        return f"it is left alone, as it has the annotation {scope.MANAGED_BY}"
    return f"it lacks the label {scope.WATCH_FILTER}={options.watch_filter}"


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
