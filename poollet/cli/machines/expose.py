"""poollet expose"""

from typing import Annotated

import typer

from poollet.cli.api import API_OPTIONS, Namespace, NoWait, Timeout, seconds, with_session
from poollet.cli.settings import Settings, takes

app = typer.Typer()


@app.command()
@takes(*API_OPTIONS)
def expose(
    settings: Settings,
    name: Annotated[str, typer.Argument(help="A fleet or a Machine, on a Network of OVN.")],
    ports: Annotated[list[str], typer.Argument(help="Such as 80, 53/udp or 8000-8010.")],
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "1m",
) -> None:
    """Give a Machine or a fleet a public address with these ports open, and print it."""
    from poollet.client.guest import expose as exposing

    opened = [exposing.port_in(text) for text in ports]
    limit = None if no_wait else seconds(timeout)
    address = with_session(settings, namespace, lambda s: exposing.expose(s, name, opened, limit))
    print(address or f"{name} will get a public address")
