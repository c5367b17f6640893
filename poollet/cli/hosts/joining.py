"""poollet token, poollet join"""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from poollet.base.errors import Fatal
from poollet.base.options import StateOptions
from poollet.cli.settings import Settings, takes
from poollet.options import ClientOptions, JoinOptions, TokenOptions

token_app = typer.Typer(help="Tokens that join hosts to the cluster.", no_args_is_help=True)
app = typer.Typer()


@token_app.command("create")
@takes(TokenOptions, ClientOptions, StateOptions)
def create_token(
    settings: Settings,
    pool: Annotated[
        str, typer.Option("--for", metavar="POOL", help="Only for this pool, even if it exists.")
    ] = "",
    server: Annotated[
        str, typer.Option(metavar="URL", help="Where the other host reaches the API.")
    ] = "",
) -> None:
    """Print the line that joins another host."""
    import asyncio

    from poollet.controlplane.invitation import invitation

    kubeconfig = settings.get(ClientOptions).kubeconfig
    own = settings.get(StateOptions).state_dir / "kubeconfig"
    if not kubeconfig and not os.environ.get("KUBECONFIG") and os.access(own, os.R_OK):
        kubeconfig = own
    print(asyncio.run(invitation(kubeconfig, server, pool, settings.get(TokenOptions).token_ttl)))


@app.command()
@takes(JoinOptions)
def join(
    settings: Settings,
    server: Annotated[str, typer.Argument(help="The API server's URL.")],
    ca_hash: Annotated[str, typer.Option(metavar="sha256:HEX", help="Pins its authority.")],
    ca_file: Annotated[
        Path | None, typer.Option(help="That authority, if the server shows it to no stranger.")
    ] = None,
) -> None:
    """Get this host its pool's certificate, by a token on standard input."""
    import asyncio
    import getpass
    import socket

    from poollet.credentials import joining
    from poollet.logs import configure_logs
    from poollet.options import AgentOptions, LogOptions, joined_kubeconfig

    options = settings.get(JoinOptions)
    pool = AgentOptions(pool_name=options.pool_name or socket.gethostname().lower()).pool_name
    if (stored := joined_kubeconfig(options)).exists():
        raise Fatal(f"this host has joined already: to join anew, remove {stored}")
    token = getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.read(200)
    configure_logs(LogOptions(log_level="error"))
    asyncio.run(joining.join(server, ca_hash.strip().lower(), token.strip(), pool, stored, ca_file))
    print(f"Joined as pool {pool}. Now start it: systemctl enable --now poollet")
