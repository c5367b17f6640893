"""Making a Machine's VM."""

from collections.abc import Mapping

from iri.service import Refused, RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api.compute import Machine, MachineClass
from poollet.api.meta import Key
from poollet.classes import map_classes
from poollet.machine.resolve import WITHOUT_EFI_VARS, Desired, Unknown


class ClassNotReady(Refused):
    pass


class VmMissing(Refused):
    pass


def require_no_earlier_vm(machine: Machine) -> None:
    """It may still run, on the same volumes: under another state directory, or on another host."""
    if machine.status.machine_id:
        raise VmMissing(
            f"it had the VM {machine.status.machine_id}, which the runtime does not know; "
            "if that is really gone, clear status.machineID"
        )


async def find_class(
    runtime: RuntimeService,
    machine: Machine,
    classes: Mapping[Key, MachineClass],
    *,
    offer: bool = True,
) -> str:
    """The name of the runtime's class for the Machine's."""
    name = machine.spec.machine_class_ref.name
    if Key("", name) not in classes:
        raise ClassNotReady(f"MachineClass {name} does not exist")
    if flaw := classes[Key("", name)].flaw:
        raise ClassNotReady(flaw)
    if not (found := (await map_classes(runtime, classes.values(), offer=offer)).get(name)):
        raise ClassNotReady(
            f"no one class of the runtime has the capabilities of MachineClass {name}"
        )
    return found.machine_class.name


async def create_vm(
    runtime: RuntimeService, machine: Machine, class_name: str, desired: Desired
) -> iri.Machine:
    assert not isinstance(desired.ignition, Unknown)
    vm = iri.Machine(
        metadata={"labels": desired.labels, "annotations": desired.annotations},
        spec=iri.MachineSpec(
            power=desired.power,
            class_name=class_name,
            ignition_data=desired.ignition,
            guest_config={"hostname": desired.hostname} if desired.hostname else None,
            volumes=[v for v in desired.volumes.values() if not isinstance(v, Unknown)],
            network_interfaces=[n for n in desired.nics.values() if not isinstance(n, Unknown)],
        ),
    )
    variables = [
        extension.EfiVar(name=each.name, uuid=each.uuid, value=each.value)
        for each in machine.spec.efi_vars
    ]
    if variables:
        try:
            return await runtime.create_machine_with_efi_vars(vm, variables)
        except Unsupported:
            # IronCore's agent drops them, so a Machine that has some must still run on its runtime.
            vm.metadata.annotations[WITHOUT_EFI_VARS] = "true"
    return await runtime.create_machine(vm)
