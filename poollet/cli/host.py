"""The commands that look after the host."""

from typing import Annotated

import typer

from iri.runtime.options import RuntimeOptions
from poollet.cli.daemons import RUN_OPTIONS
from poollet.cli.grouped_help import GroupedHelp
from poollet.cli.output import Format, Output, print_json
from poollet.cli.settings import Settings, takes

app = typer.Typer()


@app.command(cls=GroupedHelp)
@takes(*RUN_OPTIONS)
def doctor(settings: Settings, output: Output = Format.table) -> None:
    """Check this host for `poollet run` with the same options, and say how to mend each fault."""
    import asyncio

    from poollet.doctor import examine
    from poollet.logs import configure_logs, printable
    from poollet.options import LogOptions

    configure_logs(LogOptions(log_level="error"))
    findings = asyncio.run(examine(settings.get))
    if output is Format.json:
        print_json(findings)
    else:
        colours = {"ok": "green", "warning": "yellow", "fault": "red"}
        for each in findings:
            verdict = typer.style(f"{each.verdict:8}", fg=colours[each.verdict])
            typer.echo(f"{verdict}{each.check:18}{printable(each.detail)}")
            if each.remedy:
                typer.echo(f"{'':26}→ {each.remedy}")
    raise typer.Exit(any(each.verdict == "fault" for each in findings))


@app.command(cls=GroupedHelp)
@takes(RuntimeOptions)
def halt(
    settings: Settings,
    undo: Annotated[bool, typer.Option("--undo", help="Let guests start again now.")] = False,
) -> None:
    """Shut all guests down, side by side, and start none before the host's next boot."""
    import asyncio

    from iri.runtime.halt import halt_guests, halt_mark

    options = settings.get(RuntimeOptions)
    if undo:
        halt_mark(options.state_dir).unlink(missing_ok=True)
        return
    ran, cut = asyncio.run(halt_guests(options))
    print(f"{ran - cut} guests shut down, and {cut} lost their power")
