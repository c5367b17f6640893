"""poollet import"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Namespace, Timeout, seconds, with_session
from poollet.cli.output import print_table, size
from poollet.cli.settings import Settings, takes
from poollet.runtime.options import RuntimeOptions

if TYPE_CHECKING:
    from poollet.client.launching.plan import Plan
    from poollet.client.session import Session
    from poollet.importing.source import SourceVm

app = typer.Typer()


@app.command("import")
@takes(*API_OPTIONS)
def import_vm(
    settings: Settings,
    file: Annotated[
        Path, typer.Argument(help="libvirt's XML, a Proxmox config, an OVA or an OVF.")
    ],
    name: Annotated[str, typer.Argument(help="The Machine's. Else that of the source.")] = "",
    network: Annotated[
        list[str] | None,
        typer.Option(metavar="BRIDGE=NETWORK", help="Where the NICs on that bridge go."),
    ] = None,
    disk: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL=FILE", help="Where a disk is now, or `none` to leave it out."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    namespace: Namespace = "",
    timeout: Timeout = "10m",
) -> None:
    """Bring a whole VM from libvirt, Proxmox or an OVA to this host. It arrives stopped."""
    from poollet.base.tasks import in_thread
    from poollet.cli.hosts.local import ask_agent
    from poollet.client.hosts.pools import find_pool
    from poollet.client.launching.plan import require_free_name
    from poollet.importing import run
    from poollet.importing.disks import size_of
    from poollet.importing.firmware import firmware_state
    from poollet.importing.plan import name_from, plan_import
    from poollet.importing.reading import read_vm

    limit, options = seconds(timeout), settings.get(RuntimeOptions)
    mapping = _pairs("--network", network)
    vm = read_vm(file, _pairs("--disk", disk), options.libvirt_tpm_dir)
    for each in vm.disks:
        described, each.size = each.size, size_of(each.file) if each.file else each.size
        if each.file and each.size < described:
            raise Fatal(
                f"{each.label} has {size(described)} in {file}, and {each.file.path} only "
                f"{size(each.size)}: it is cut short, or another disk"
            )

    async def work(session: "Session") -> None:
        state = await in_thread(firmware_state, vm)
        key = session.key(name or name_from(vm.name) or name_from(file.stem))
        await require_free_name(session, key)
        pool = await find_pool(session, await ask_agent(options, "pool"))

        async def planned() -> "Plan":
            return await plan_import(session, vm, key, pool, mapping, secure_boot=state.secure_boot)

        plan = await planned()
        await run.require_acceptable(session, plan)
        _print_plan(vm, plan, secure_boot=state.secure_boot)
        if not dry_run:
            await run.bring_over(session, vm, state, key, options.state_dir, planned, limit)
            session.progress.clear()
            shown = str(key) if namespace or "/" in name else key.name
            print(f"\n{shown} is imported, and its source is untouched. Keep that off from now on.")
            print(f"Start it with: poollet start {shown}")

    with_session(settings, namespace, work)


def _pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts or ()]
    if not all(left and right for left, _, right in pairs):
        raise Fatal(f"{flag} takes two words with = between them")
    return {left: right for left, _, right in pairs}


def _print_plan(vm: "SourceVm", plan: "Plan", *, secure_boot: bool) -> None:
    from poollet.importing.plan import disk_names, nic_names
    from poollet.logs import printable

    machine = plan.machine
    firmware = "UEFI with its variables" if vm.variables else "UEFI" if vm.is_uefi else "BIOS"
    parts = [f"{vm.cpus} CPUs", size(vm.memory), firmware]
    parts += ["Secure Boot"] * secure_boot
    parts += ["a TPM with its state" if vm.tpm_state else "a new TPM"] * vm.has_tpm
    parts += [f"the UUID {vm.smbios_uuid}"] * bool(vm.smbios_uuid)
    print(f"{machine.key}, in pool {machine.pool}: {', '.join(parts)}\n")
    disks = (
        [
            name,
            disk.label,
            disk.bus,
            size(disk.size) if disk.size else "",
            disk.file.path if disk.file else "",
        ]
        for name, disk in disk_names(vm).items()
    )
    print_table(["DISK", "WAS", "BUS", "SIZE", "FROM"], disks)
    nics = (
        [name, nic.lan, entry.network_name, nic.mac]
        for (name, nic), entry in zip(
            nic_names(vm).items(), machine.spec.network_interfaces, strict=True
        )
    )
    print()
    print_table(["NIC", "WAS", "NETWORK", "MAC"], nics)
    losses = [*vm.losses, "its devices' places on the PCI bus, by which a guest may name its NICs"]
    if len({each.is_virtio for each in vm.nics}) > 1:
        losses.append("its virtio NICs' model, since all NICs have the same: they are e1000e")
    print("\nIt does not keep:", *(printable(f"- {each}") for each in losses), sep="\n", flush=True)
