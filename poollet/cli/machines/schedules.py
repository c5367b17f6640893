"""poollet schedule"""

from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Everywhere, Listed, Namespace, seconds, with_session
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.client.data.schedules import Row
    from poollet.client.session import Session

app = typer.Typer(help="Snapshots and backups at set times.", no_args_is_help=True)
Schedule = Annotated[str, typer.Argument(help="A schedule, as NAME or NAMESPACE/NAME.")]
_COLUMNS = ("NAMESPACE", "NAME", "MACHINES", "CRON", "KEEP", "TARGET", "LAST", "PROBLEM")


@app.command("create")
@takes(*API_OPTIONS)
def create_schedule(
    settings: Settings,
    schedule: Schedule,
    machines: Annotated[list[str] | None, typer.Argument(help="Else all in the namespace.")] = None,
    cron: Annotated[str, typer.Option(metavar="TIMES", help="When.")] = "0 3 * * *",
    time_zone: Annotated[str, typer.Option(metavar="NAME", help="Of those times.")] = "UTC",
    keep: Annotated[int, typer.Option(min=1, max=40, help="Snapshots of each Machine.")] = 3,
    to: Annotated[str, typer.Option(metavar="TARGET", help="Also back each up there.")] = "",
    keep_backups: Annotated[int, typer.Option(min=0, help="Of each Machine; 0 for all.")] = 0,
    verify: Annotated[
        bool, typer.Option("--verify", help="Boot each backup in a throw-away VM.")
    ] = False,
    verify_text: Annotated[
        str, typer.Option(metavar="TEXT", help="Its serial port must show this. Else `login:`.")
    ] = "",
    verify_timeout: Annotated[str, typer.Option(metavar="TIME", help="For that boot.")] = "10m",
    namespace: Namespace = "",
) -> None:
    """Take snapshots, and with --to backups, at set times."""
    from poollet.api.meta import LabelSelector, Ref
    from poollet.api.snapshots import ScheduleSpec, Verify
    from poollet.client.data import schedules

    if (keep_backups or verify or verify_text) and not to:
        raise Fatal(f"{'--keep-backups' if keep_backups else '--verify'} needs --to")
    how = Verify(serial_text=verify_text, timeout_seconds=round(seconds(verify_timeout)))
    spec = ScheduleSpec(
        selector=LabelSelector(),
        cron=cron,
        keep=keep,
        time_zone=time_zone,
        target_ref=Ref(name=to) if to else None,
        keep_backups=keep_backups,
        verify=how if verify or verify_text else None,
    )
    with_session(
        settings, namespace, lambda s: schedules.create(s, s.key(schedule), spec, machines or [])
    )
    print(f"schedule {schedule} is made")


@app.command("list")
@takes(*API_OPTIONS)
def list_schedules(
    settings: Settings,
    namespace: Listed = "",
    everywhere: Everywhere = False,
    output: Output = Format.table,
) -> None:
    """List the schedules, and whether each keeps up."""
    from poollet.client.data.schedules import rows_in
    from poollet.client.listing import namespace_to_list

    async def work(session: "Session") -> list["Row"]:
        meant = await namespace_to_list(session, namespace, everywhere=everywhere)
        return await rows_in(session, meant)

    rows = with_session(settings, namespace, work)
    if output is Format.json:
        return print_json(rows)
    cells = (
        [r.namespace, r.name, len(r.machines), r.cron, r.keep, r.target, r.last, r.problem]
        for r in rows
    )
    return print_table(_COLUMNS, cells)


@app.command("delete")
@takes(*API_OPTIONS)
def delete_schedule(
    settings: Settings, schedule: Schedule, namespace: Namespace = "", yes: Yes = False
) -> None:
    """End a schedule. Its snapshots and backups stay."""
    from poollet.client.data import schedules

    found = with_session(settings, namespace, lambda s: schedules.find(s, s.key(schedule)))
    confirm(f"Delete schedule {found.key}? It then takes no more snapshots or backups.", yes=yes)
    with_session(settings, namespace, lambda session: session.kube.delete(found))
    print(f"schedule {schedule} is deleted")
