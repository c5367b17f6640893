"""poollet machines"""

from typing import TYPE_CHECKING, Any

import typer

from poollet.cli.output import Format, Output, print_json, print_table
from poollet.cli.settings import Settings, takes
from poollet.options import LocalOptions

if TYPE_CHECKING:
    from iri.service import RuntimeService
    from iri.v1alpha1.machine_pb2 import Machine

app = typer.Typer()


@app.command()
@takes(LocalOptions)
def machines(settings: Settings, output: Output = Format.table) -> None:
    """List the VMs on this host. This works while the API is away."""
    from poollet.cli.hosts.local import with_runtime

    rows = with_runtime(settings.get(LocalOptions), _rows)
    if output is Format.json:
        return print_json(rows)
    columns = ["namespace", "name", "class", "power", "state", "addresses", "id", "note"]
    cells = ({**row, "addresses": ",".join(row["addresses"])} for row in rows)
    return print_table([c.upper() for c in columns], ([row[c] for c in columns] for row in cells))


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
