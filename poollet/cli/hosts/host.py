"""The commands that look after the host."""

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.base.options import StateOptions
from poollet.cli.daemons import RUN_OPTIONS
from poollet.cli.grouped_help import GroupedHelp
from poollet.cli.idle_options import idle_in_run
from poollet.cli.output import Format, Output, print_json
from poollet.cli.settings import Settings, takes
from poollet.runtime.options import RuntimeOptions

if TYPE_CHECKING:
    from poollet.doctor.finding import Finding

app = typer.Typer()


@app.command(cls=GroupedHelp)
@takes(*RUN_OPTIONS)
def doctor(settings: Settings, output: Output = Format.table) -> None:
    """Check this host for `poollet run` with the same options, and say how to mend each fault."""
    import asyncio

    from poollet.cli.hosts.local import ask_agent
    from poollet.doctor import examine
    from poollet.doctor.finding import Finding
    from poollet.logs import configure_logs
    from poollet.options import LogOptions

    configure_logs(LogOptions(log_level="error"))
    # Beside a poollet that runs, such as the demo's, it is that one's options that matter.
    with contextlib.suppress(Fatal):
        settings.add_to_file(asyncio.run(ask_agent(settings.get(StateOptions), "flags")))
    findings = asyncio.run(examine(settings.get))
    findings += [Finding("warning", "options", why, "remove it") for why in idle_in_run(settings)]
    if output is Format.json:
        print_json(findings)
    else:
        print_findings(findings)
    raise typer.Exit(any(each.verdict == "fault" for each in findings))


def print_findings(findings: Iterable["Finding"]) -> None:
    from poollet.logs import printable

    colours = {"ok": "green", "warning": "yellow", "fault": "red"}
    for each in findings:
        verdict = typer.style(f"{each.verdict:8}", fg=colours[each.verdict])
        typer.echo(f"{verdict}{each.check:18}{printable(each.detail)}")
        if each.remedy:
            typer.echo(f"{'':26}→ {each.remedy}")


@app.command(cls=GroupedHelp)
@takes(RuntimeOptions)
def halt(
    settings: Settings,
    undo: Annotated[bool, typer.Option("--undo", help="Let guests start again now.")] = False,
) -> None:
    """Shut all guests down, side by side, and start none before the host's next boot."""
    import asyncio

    from poollet.runtime.halt import halt_guests
    from poollet.runtime.host.boot import boot_id, halt_mark

    options = settings.get(RuntimeOptions)
    if undo:
        halt_mark(options.state_dir, boot_id()).unlink(missing_ok=True)
        return
    ran, cut = asyncio.run(halt_guests(options))
    print(f"{ran - cut} guests shut down, and {cut} lost their power")
