"""poollet orphan"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.output import Yes, confirm
from poollet.cli.settings import Settings, takes
from poollet.options import LocalOptions

if TYPE_CHECKING:
    from iri.service import RuntimeService
    from iri.v1alpha1.machine_pb2 import Machine

app = typer.Typer(help="VMs whose Machine is missing from the API.", no_args_is_help=True)
Orphan = Annotated[str, typer.Argument(help="Its ID or name, from `poollet machines`.")]


@app.command()
@takes(LocalOptions)
def adopt(
    settings: Settings,
    orphan: Orphan,
    heir: Annotated[str, typer.Argument(help="NAMESPACE/NAME of a Machine that has no VM.")],
) -> None:
    """Give an orphan, as it runs, to a Machine. Do this first, and then create that Machine."""
    from iri.keys import OFFERED_TO
    from iri.ownership import is_orphan
    from iri.v1alpha1.extension_pb2 import Update
    from poollet.agent.machine import matching
    from poollet.api.meta import Key
    from poollet.cli.hosts.local import ask_agent, with_runtime

    local = settings.get(LocalOptions)
    if heir.count("/") != 1 or not all(heir.split("/")):
        raise Fatal(f"{heir!r} is not NAMESPACE/NAME")

    async def offer(runtime: "RuntimeService") -> None:
        vm = await _find_orphan(runtime, orphan)
        heir_key = Key.parse(heir)
        former = matching.key_in(vm.metadata.labels)
        if former and former.namespace != heir_key.namespace:
            raise Fatal(
                f"its claims are in the namespace {former.namespace}, so its Machine must be too"
            )
        for other in await runtime.list_machines(labels=matching.name_labels(heir_key)):
            if not await is_orphan(runtime, other):
                raise Fatal(f"{heir} already has a VM: name a Machine that does not exist yet")
        if other := await ask_agent(
            local, "successor", namespace=heir_key.namespace, vm=vm.metadata.id
        ):
            raise Fatal(
                f"Machine {other} has this VM's ID and MACs now, and two can't: "
                f"`poollet orphan export {vm.metadata.id} FILE` gives a disk of this one"
            )
        labels = {**vm.metadata.labels, OFFERED_TO: heir}
        await runtime.update_vm(vm.metadata.id, Update(labels={"labels": labels}))
        print(f"{vm.metadata.id} goes to Machine {heir}, once that is bound to this pool")

    with_runtime(local, offer)


@app.command()
@takes(LocalOptions)
def export(
    settings: Settings,
    orphan: Orphan,
    file: Annotated[Path, typer.Argument(help="Its ending gives the format, such as .qcow2.")],
    volume: Annotated[str, typer.Option(metavar="NAME", help="Else its first local disk.")] = "",
) -> None:
    """Save a local disk of an orphan that is off as a file."""
    import asyncio

    from iri.v1alpha1.machine_pb2 import MACHINE_RUNNING
    from poollet.cli.hosts.local import with_runtime
    from poollet.images.export import export_disk, require_new_file
    from poollet.runtime.devices.volumes.disk_folder import DiskFolder
    from poollet.runtime.host.layout import MachineFiles
    from poollet.runtime.model.device import Device, serialized

    require_new_file(file)
    local = settings.get(LocalOptions)
    vm = with_runtime(local, lambda runtime: _find_orphan(runtime, orphan))
    disks = {each.name: each for each in vm.spec.volumes if not each.HasField("connection")}
    if (name := volume or next(iter(disks), "")) not in disks:
        raise Fatal(f"its local disks are: {', '.join(disks) or 'none'}")
    device = Device("volume", name, serialized(disks[name]), 0)
    folder = DiskFolder.of(MachineFiles(local.state_dir, vm.metadata.id), device)
    if vm.status.state == MACHINE_RUNNING:
        raise Fatal(f"it runs: shut it down first, as by `virsh shutdown {vm.metadata.id}`")
    asyncio.run(export_disk(folder.spelled_out(), file))
    others = ", ".join(each for each in disks if each != name)
    print(f'{file} has volume "{name}"{f". --volume gives its others: {others}" * bool(others)}')


@app.command()
@takes(LocalOptions)
def delete(settings: Settings, orphan: Orphan, yes: Yes = False) -> None:
    """Shut an orphan down, and move it to the trash with its local disks."""
    from poollet.cli.hosts.local import with_runtime

    async def remove(runtime: "RuntimeService") -> None:
        await _find_orphan(runtime, vm_id)  # it may have been adopted meanwhile
        await runtime.delete_machine(vm_id)
        print(f"{vm_id} is being deleted")

    local = settings.get(LocalOptions)
    vm_id = with_runtime(local, lambda runtime: _find_orphan(runtime, orphan)).metadata.id
    confirm(f"Delete {orphan}? After a fence, its disks may have the newest data.", yes=yes)
    with_runtime(local, remove)


async def _find_orphan(runtime: "RuntimeService", name: str) -> "Machine":
    from iri.ownership import is_orphan
    from poollet.cli.hosts.local import find_vm

    vm = await find_vm(runtime, name)
    if not await is_orphan(runtime, vm):
        raise Fatal(f"{name} is no orphan: it is its Machine's to change or delete")
    return vm
