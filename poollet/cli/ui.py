"""poollet ui"""

import os
from pathlib import Path
from typing import Annotated

import typer

from poollet.base.errors import Fatal
from poollet.base.options import Endpoint
from poollet.cli.api import API_OPTIONS, find_kubeconfig, with_session
from poollet.cli.settings import Settings, takes
from poollet.cli.values import ValueType
from poollet.options import LogOptions

app = typer.Typer()
_USUAL_PORT = 8440


@app.command()
@takes(*API_OPTIONS)
def ui(
    settings: Settings,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print its URL.")] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Of 127.0.0.1. Else 8440, or any free one.")
    ] = None,
    link: Annotated[
        str, typer.Option(metavar="URL", help="Only print a link that signs you in to a team's.")
    ] = "",
    listen: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Serve a team, each with their own rights.")
    ] = "",
    certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="For --listen.")] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="If not in that file.")] = None,
) -> None:
    """Open the web console, with the rights of your kubeconfig."""
    from poollet.base.http import why_not_listen
    from poollet.daemons.process import run_until_stopped
    from poollet.logs import configure_logs
    from poollet.web import run

    if bool(listen) != bool(certificate) or (key and not listen):
        raise Fatal("--listen and --certificate go together")
    if sum(map(bool, (link, listen, port is not None))) > 1:
        raise Fatal("give only one of --port, --link and --listen")
    if link:
        return print(with_session(settings, "", lambda session: run.link_for(session, link)))
    configure_logs(LogOptions(log_level="error"))
    files = filter(None, find_kubeconfig(settings).split(os.pathsep))
    kubeconfig = os.pathsep.join(map(os.path.abspath, files))  # its commands run elsewhere
    if certificate:
        try:
            address = ValueType(Endpoint).parse(listen)
        except ValueError as error:
            raise Fatal(f"--listen: {error}") from None
        return run_until_stopped(
            run.serve_for_a_team(kubeconfig, address, certificate, key or certificate)
        )
    if port is None:
        port = 0 if why_not_listen(Endpoint("127.0.0.1", _USUAL_PORT)) else _USUAL_PORT
    return run_until_stopped(run.serve_for_oneself(kubeconfig, port, opens_browser=not no_browser))
