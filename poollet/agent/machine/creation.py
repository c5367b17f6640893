"""Making a Machine's VM."""

import uuid
from collections.abc import Mapping

from iri.service import Refused, RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.classes import map_classes
from poollet.agent.machine.desired.resolve import WITHOUT_EFI_VARS, Desired, Unknown
from poollet.agent.machine.matching import fenced_at
from poollet.api.compute import Machine, MachineClass
from poollet.api.meta import Key
from poollet.api.trash import UNDELETES


class ClassNotReady(Refused):
    """The Machine's class is missing, or can't be used."""


class VmMissing(Refused):
    """The Machine has had a VM, which this host does not have."""


def require_no_earlier_vm(machine: Machine) -> None:
    """Refuses a second VM: the first may run under another state directory, or elsewhere."""
    is_undeleted = UNDELETES in machine.metadata.annotations
    if machine.status.machine_id and not (fenced_at(machine) or is_undeleted):
        raise VmMissing(
            f"it had the VM {machine.status.machine_id}, which the runtime does not know: "
            f"`poollet migrate {machine.name}` finds it in another pool, and "
            f"`poollet undelete {machine.name}` in the trash"
        )


async def find_class(
    runtime: RuntimeService,
    machine: Machine,
    classes: Mapping[Key, MachineClass],
    *,
    offer: bool = True,
) -> iri.MachineClass:
    """The runtime's class for the Machine's."""
    name = machine.spec.machine_class_ref.name
    wanted = classes.get(Key("", name))
    if not wanted:
        raise ClassNotReady(f"MachineClass {name} does not exist")
    if wanted.validation_error:
        raise ClassNotReady(wanted.validation_error)
    mapped = await map_classes(runtime, classes.values(), offer=offer)
    if name not in mapped:
        raise ClassNotReady(
            f"no one class of the runtime has the capabilities of MachineClass {name}"
        )
    return mapped[name].machine_class


async def create_vm(
    runtime: RuntimeService, machine: Machine, runtime_class: iri.MachineClass, desired: Desired
) -> iri.Machine:
    assert not isinstance(desired.ignition, Unknown)
    vm = iri.Machine(
        metadata={"labels": desired.labels, "annotations": desired.annotations},
        spec=iri.MachineSpec(
            power=desired.power,
            class_name=runtime_class.name,
            ignition_data=desired.ignition,
            guest_config={"hostname": desired.hostname} if desired.hostname else None,
            volumes=[v for v in desired.volumes.values() if not isinstance(v, Unknown)],
            network_interfaces=[n for n in desired.nics.values() if not isinstance(n, Unknown)],
        ),
    )
    if fenced_at(machine):  # so that it keeps its MACs, serials and cloud-init's instance ID
        vm.metadata.id = machine.status.vm_id or str(uuid.uuid4())
    assert not isinstance(desired.profile, Unknown)
    assert not isinstance(desired.restore, Unknown)
    extras = extension.Extras(profile=desired.profile, restore=desired.restore)
    if (entry_id := machine.metadata.annotations.get(UNDELETES)) and not fenced_at(machine):
        extras.undeletes = entry_id
    needs_our_runtime = extras.WhichOneof("source") or extras.profile != extension.Profile()
    for each in machine.spec.efi_vars:
        extras.efi_vars.add(name=each.name, uuid=each.uuid, value=each.value)
    if needs_our_runtime or extras.efi_vars:
        try:
            return await runtime.create_vm(vm, extras)
        except Unsupported:
            if needs_our_runtime:
                raise
        # IronCore's agent drops them, so a Machine that has some must still run on its runtime.
        vm.metadata.annotations[WITHOUT_EFI_VARS] = "true"
    return await runtime.create_machine(vm)
