"""The commands that show what runs on this host, and why."""

import re
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poollet.cli.output import Format, Output, print_json, print_table
from poollet.cli.settings import Settings, takes
from poollet.options import ClientOptions, LocalOptions

if TYPE_CHECKING:
    from iri.service import RuntimeService
    from iri.v1alpha1.machine_pb2 import Machine

app = typer.Typer()
_ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\xc2[\x80-\x9f]")
Name = Annotated[str, typer.Argument(help="A Machine, as NAME or NAMESPACE/NAME.")]


@app.command()
@takes(LocalOptions)
def machines(settings: Settings, output: Output = Format.table) -> None:
    """List the VMs on this host. This works while the API is away."""
    from poollet.cli.local import with_runtime

    rows = with_runtime(settings.get(LocalOptions), _rows)
    if output is Format.json:
        return print_json(rows)
    columns = ["namespace", "name", "class", "power", "state", "addresses", "id", "note"]
    cells = ({**row, "addresses": ",".join(row["addresses"])} for row in rows)
    return print_table([c.upper() for c in columns], ([row[c] for c in columns] for row in cells))


@app.command()
@takes(LocalOptions)
def logs(
    settings: Settings,
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
) -> None:
    """Print what a guest wrote to its serial port."""
    from poollet.cli.local import find_vm, with_runtime

    # A guest is a tenant's, and must not steer the operator's terminal.
    controls = bytes([*range(9), *range(11, 32), 127]) if sys.stdout.isatty() else b""

    async def show(runtime: "RuntimeService") -> None:
        vm = await find_vm(runtime, name)
        async for chunk in runtime.read_log(vm.metadata.id, follow=follow):
            plain = _ESCAPES.sub(b"", chunk) if controls else chunk
            sys.stdout.buffer.write(plain.translate(None, controls))
            sys.stdout.buffer.flush()

    with_runtime(settings.get(LocalOptions), show)


@app.command()
@takes(LocalOptions)
def explain(settings: Settings, name: Name, output: Output = Format.table) -> None:
    """Show what a Machine waits for, and what would happen next. This changes nothing."""
    import asyncio

    from poollet.cli.local import ask_agent
    from poollet.logs import printable

    found = asyncio.run(ask_agent(settings.get(LocalOptions), "explain", name=name))
    if output is Format.json:
        return print_json(found)
    vm = f"its VM is {found['vm']}" if found["vm"] else "it has no VM"
    pool = f"in pool {found['pool']}" if found.get("pool") else "in no pool"
    print(f"{found['machine']} is {found['state']}, {pool}; {vm}.\n")
    if found["devices"]:
        columns = ["kind", "name", "desired", "existing", "state"]
        print_table(
            [c.upper() for c in columns], ([d[c] for c in columns] for d in found["devices"])
        )
        print()
    for heading, lines in (("Waits for", found["waitsFor"]), ("Next calls", found["nextCalls"])):
        print(f"{heading}:", *(map(printable, lines) if lines else ["nothing"]), sep="\n  ")
    for operation in found.get("operations", []):
        progress = f"{operation['bytesDone'] >> 20} of {operation['bytesTotal'] >> 20} MiB"
        print(printable(f"Under way: {operation['kind']} of {operation['subject']}, {progress}"))
    return None


@app.command()
@takes(LocalOptions, ClientOptions)
def console(
    settings: Settings,
    name: Name,
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="The Machine's.")] = "",
) -> None:
    """Join this terminal to a guest's serial port, here or by a kubeconfig. Ctrl-] leaves."""
    import asyncio

    from iri.server import is_served
    from poollet.cli.local import find_vm, runtime_socket, with_runtime
    from poollet.cli.terminal import attach, attach_through_cluster

    full_name = f"{namespace}/{name}" if namespace else name

    async def here(runtime: "RuntimeService") -> None:
        await attach(await runtime.exec((await find_vm(runtime, full_name)).metadata.id))

    local = settings.get(LocalOptions)
    if is_served(runtime_socket(local)) and not settings.has_flag("kubeconfig"):
        return with_runtime(local, here)
    namespace, _, name = full_name.rpartition("/")
    kubeconfig = settings.get(ClientOptions).kubeconfig
    return asyncio.run(attach_through_cluster(kubeconfig, namespace, name))


async def _rows(runtime: "RuntimeService") -> list[dict[str, Any]]:
    rows = [await _row(runtime, vm) for vm in await runtime.list_machines()]
    return sorted(rows, key=lambda row: (row["namespace"], row["name"]))


async def _row(runtime: "RuntimeService", vm: "Machine") -> dict[str, Any]:
    from iri import keys
    from iri.ownership import is_orphan
    from poollet.agent.machine.matching import state_of

    return {
        "namespace": vm.metadata.labels.get(keys.MACHINE_NAMESPACE, ""),
        "name": vm.metadata.labels.get(keys.MACHINE_NAME, ""),
        "class": vm.spec.class_name,
        "power": "Off" if vm.spec.power else "On",
        "state": state_of(vm),
        "addresses": [ip for nic in vm.spec.network_interfaces for ip in nic.ips],
        "id": vm.metadata.id,
        "orphan": await is_orphan(runtime, vm),
        "note": "; ".join(f"{c.reason}: {c.message}" for c in vm.status.machine_conditions),
    }
