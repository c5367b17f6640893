"""poollet backup"""

import datetime
from pathlib import Path
from typing import Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.output import Format, Output, print_json, print_table, size
from poollet.cli.settings import Settings, takes
from poollet.options import BackupOptions

app = typer.Typer(
    help="Back up the control plane. For VMs' backups, see `snapshot`.", no_args_is_help=True
)


@app.command("create")
@takes(BackupOptions)
def create_backup(
    settings: Settings, machine: Annotated[str, typer.Argument(hidden=True)] = ""
) -> None:
    """Back up the running control plane, with its keys. Guests' disks are not in it."""
    import asyncio

    from poollet.controlplane import backups

    if machine:
        raise Fatal(
            "this backs up the control plane. "
            f"For a VM, use: poollet snapshot create {machine[:253]} --to TARGET"
        )
    print(asyncio.run(backups.create_backup(settings.get(BackupOptions))))


@app.command("list")
@takes(BackupOptions)
def list_backups(settings: Settings, output: Output = Format.table) -> None:
    """List the control plane's backups, oldest first."""
    from poollet.api.meta import timestamp

    found = [(str(each), each.stat()) for each in settings.get(BackupOptions).list_backups()]
    rows = [
        (path, timestamp(datetime.datetime.fromtimestamp(s.st_mtime, datetime.UTC)), s.st_size)
        for path, s in found
    ]
    if output is Format.json:
        print_json([dict(zip(("path", "made", "bytes"), row, strict=True)) for row in rows])
    else:
        print_table(("PATH", "MADE", "SIZE"), ((path, made, size(n)) for path, made, n in rows))


@app.command("restore")
@takes(BackupOptions)
def restore_backup(
    settings: Settings, backup: Annotated[Path, typer.Argument(help="A file from `backup list`.")]
) -> None:
    """Put a backup in the place of the control plane. Stop poollet first; guests run on."""
    import asyncio

    from poollet.controlplane import backups

    former = asyncio.run(backups.restore_backup(settings.get(BackupOptions), backup))
    print("Restored: start poollet again.", f"The former state is in {former}." if former else "")
