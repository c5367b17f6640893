"""What the reconciler sees for a Machine, and would do next. It changes nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from iri import keys
from iri.identity import Message
from iri.images import shown
from iri.service import Refused, RuntimeService
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine import matching
from poollet.agent.machine.creation import find_class, require_no_earlier_vm
from poollet.agent.machine.desired.diff import diff
from poollet.agent.machine.desired.inputs import gather
from poollet.agent.machine.desired.resolve import Desired, Unknown, resolve
from poollet.agent.machine.hardware import details_of, plan_hardware
from poollet.agent.machine.reporting.problems import (
    Problem,
    refused_creation,
    stale_spec,
    waits,
    without_effect,
)
from poollet.api.compute import Machine, MachineClass
from poollet.api.explanation import DeviceRow, Explanation, OperationRow, as_reported
from poollet.api.meta import Key
from poollet.api.reasons import MachineReason
from poollet.kube.client import Kube
from poollet.options import AgentOptions


async def explain(
    kube: Kube,
    runtime: RuntimeService,
    options: AgentOptions,
    machine: Machine,
    past_refusals: Sequence[Problem],
) -> Explanation:
    if not matching.is_handled(machine, options):
        reported = as_reported(machine)
        if machine.pool == options.pool_name:
            reported.waits_for = [matching.why_not_handled(machine, options)]
        return reported
    of_that_name = await runtime.list_machines(labels=matching.name_labels(machine.key))
    vm = next(iter(matching.vms_of(machine, of_that_name)), None)
    inputs = await gather(machine, lambda need: kube.get(*need), with_ignition=not vm)
    desired = resolve(machine, inputs, vm, options)

    details = await details_of(runtime, vm, with_disk_sizes=True) if vm else None
    known = details or extension.Details()
    problems: list[Problem] = []
    if machine.deleting:
        next_calls = _of_deletion(vm)
    elif vm:
        next_calls, problems = await _of_update(kube, runtime, machine, desired, vm, details)
    else:
        next_calls, problems = await _of_creation(kube, runtime, machine, desired)

    seen = vm or iri.Machine()
    for volume in seen.spec.volumes:  # a disk may be larger than was asked for
        if volume.HasField("local_disk") and volume.name in known.disk_sizes:
            volume.local_disk.size_bytes = known.disk_sizes[volume.name]
    found = [
        *(problem.message for problem in problems),
        *(each.message for each in seen.status.machine_conditions if each.status == "False"),
        *(problem.message for problem in past_refusals),
    ]
    return Explanation(
        machine=str(machine.key),
        state=machine.status.state,
        vm=seen.metadata.id,
        waits_for=list(dict.fromkeys(filter(None, found))),
        devices=[
            *_rows("volume", desired.volumes, seen.spec.volumes, seen.status.volumes),
            *_rows(
                "NIC", desired.nics, seen.spec.network_interfaces, seen.status.network_interfaces
            ),
        ],
        next_calls=next_calls,
        pool=machine.pool,
        disk_sizes={v.name: size for v in seen.spec.volumes if (size := v.local_disk.size_bytes)},
        macs=dict(known.macs),
        operations=[
            OperationRow(each.id, each.kind, each.subject, each.bytes_done, each.bytes_total)
            for each in known.jobs
        ],
    )


def _of_deletion(vm: iri.Machine | None) -> list[str]:
    if not vm:
        return ["remove the finalizer"]
    return [] if vm.metadata.deleted_at else ["delete the VM"]


async def _of_update(
    kube: Kube,
    runtime: RuntimeService,
    machine: Machine,
    desired: Desired,
    vm: iri.Machine,
    details: extension.Details | None,
) -> tuple[list[str], list[Problem]]:
    classes = await _classes(kube)
    hardware = await plan_hardware(runtime, machine, desired, vm, details, classes, offer=False)
    calls = [*hardware.calls, *diff(desired, vm)]
    problems = (
        waits(machine, desired, has_vm=True) + without_effect(machine, vm) + hardware.problems
    )
    if details:
        problems += _of_details(details)
    if from_a_backup := stale_spec(machine, vm, (details or extension.Details()).ownership, calls):
        problems.append(from_a_backup)
    return [str(call) for call in calls], problems


def _of_details(details: extension.Details) -> Iterator[Problem]:
    if details.pending_changes:
        message = f"a restart, which changes: {', '.join(details.pending_changes)}"
        yield Problem(keys.HARDWARE_APPLIED, MachineReason.RESTART_REQUIRED, message)
    if details.not_taken:
        message = f"the guest to use its new {' and '.join(details.not_taken)}, or a restart"
        yield Problem(keys.HARDWARE_APPLIED, MachineReason.NOT_TAKEN, message)
    if details.readiness == details.NOT_READY:
        yield Problem(keys.GUEST_READY, MachineReason.PROBE_FAILED, details.why_not_ready)


async def _classes(kube: Kube) -> dict[Key, MachineClass]:
    classes, _ = await kube.list(MachineClass)
    return {each.key: each for each in classes}


async def _of_creation(
    kube: Kube, runtime: RuntimeService, machine: Machine, desired: Desired
) -> tuple[list[str], list[Problem]]:
    problems = waits(machine, desired)
    try:
        require_no_earlier_vm(machine)
        found = await find_class(runtime, machine, await _classes(kube), offer=False)
    except Refused as refusal:
        return [], [*problems, refused_creation(machine, refusal)]
    if problems:
        return [], problems
    return [f'create a VM of class "{found.name}"'], []


def _rows(
    kind: str,
    desired: Mapping[str, Message | Unknown],
    in_spec: Iterable[Message],
    in_status: Iterable[iri.VolumeStatus | iri.NetworkInterfaceStatus],
) -> Iterator[DeviceRow]:
    existing = {each.name: each for each in in_spec}
    states = {each.name: "Attached" if each.state else "Pending" for each in in_status}
    for name in {**desired, **existing, **states}:
        is_detaching = name in states and name not in existing
        state = "Detaching" if is_detaching else states.get(name, "")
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
            image = shown(device.local_disk.image.image)
            parts = [device.device, image or "empty", f"{size / 2**20:g}Mi" if size else ""]
        case _:
            parts = ["unknown" if device else "absent"]
    return " ".join(filter(None, parts))
