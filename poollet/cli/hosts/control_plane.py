"""poollet control-plane"""

from typing import TYPE_CHECKING, Annotated

import typer

from poollet.cli.hosts import service
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table
from poollet.cli.settings import Settings, takes
from poollet.options import BackupOptions

if TYPE_CHECKING:
    from poollet.controlplane.administration import Status

app = typer.Typer(help="The members of the embedded control plane.", no_args_is_help=True)


@app.command("status")
@takes(BackupOptions)
def show_members(settings: Settings, output: Output = Format.table) -> None:
    """Show the members, their quorum and the newest backup. Exits with 1 if one is unwell."""
    import asyncio

    from poollet.controlplane.administration import status_of

    status = asyncio.run(status_of(settings.get(BackupOptions)))
    if output is Format.json:
        print_json(status)
    else:
        rows = (
            (each.name, each.address, each.role, each.etcd_version, each.problem or "healthy")
            for each in status.members
        )
        print_table(("MEMBER", "ADDRESS", "ROLE", "ETCD", "STATE"), rows)
        print(f"\nQuorum: {_quorum(status)}")
        print(f"Newest backup on this host: {status.newest_backup or 'none yet'}")
    raise typer.Exit(any(each.problem for each in status.members))


def _quorum(status: "Status") -> str:
    voters = sum(each.role != "standby" for each in status.members)
    needs = f"it takes {status.quorum} of {voters}"
    if status.spare_votes < 0:
        return f"lost; {needs}. Bring members back, or see `poollet control-plane reset --help`"
    if voters < 3:
        return f"{needs}. To survive the loss of any host, have three members"
    return f"{needs}, and {status.spare_votes or 'no'} more may fail"


@app.command("remove")
@takes(BackupOptions)
def remove_member(
    settings: Settings,
    member: Annotated[str, typer.Argument(help="A member's name or address.")],
    yes: Yes = False,
) -> None:
    """Take a live or a dead member out. Its host stays in the cluster, and its guests run on."""
    import asyncio

    from poollet.controlplane import administration

    options = settings.get(BackupOptions)
    asyncio.run(administration.remove_member(options, member, only_check=True))
    confirm(f"Take {member} out of the control plane?", yes=yes)
    asyncio.run(administration.remove_member(options, member))
    print(f"{member} is no longer a member. `poollet token create --control-plane` adds another")


@app.command("reset")
@takes(BackupOptions)
def reset_members(settings: Settings, yes: Yes = False) -> None:
    """Make this survivor a cluster of one, when quorum is lost for good. Guests run on."""
    import asyncio

    from poollet.controlplane import backups
    from poollet.controlplane.administration import own_folder
    from poollet.controlplane.etcd import require_no_quorum_elsewhere

    options = settings.get(BackupOptions)
    asyncio.run(require_no_quorum_elsewhere(own_folder(options)))
    confirm("Are the other members off? Changes that only they have are lost.", yes=yes)
    if is_ours := service.is_ours(settings):
        service.stop()
    try:
        former = asyncio.run(backups.reset(options))
    finally:
        if is_ours:
            service.start()
    print(f"This host is now the only member{'' if is_ours else ': start poollet again'}.")
    print(f"The former state is in {former}.")
