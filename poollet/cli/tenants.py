"""poollet tenant"""

import re
from typing import Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, seconds, with_session
from poollet.cli.settings import Settings, takes

app = typer.Typer(help="Users who have a namespace of their own.", no_args_is_help=True)


@app.command("create")
@takes(*API_OPTIONS)
def create_tenant(
    settings: Settings,
    name: Annotated[str, typer.Argument(help="Also the name of the namespace.")],
    cpus: Annotated[str, typer.Option(metavar="N", help="For all its Machines together.")] = "",
    memory: Annotated[str, typer.Option(metavar="SIZE", help="The same.")] = "",
    disk: Annotated[str, typer.Option(metavar="SIZE", help="For its disks and Volumes.")] = "",
    machines: Annotated[str, typer.Option(metavar="N", help="How many it may have.")] = "",
    share: Annotated[
        list[str] | None,
        typer.Option(
            metavar="IMAGE",
            help="Lets it use an image as you can: imported, behind a login or at a private "
            "address. A name may end in *. Repeat it for more.",
        ),
    ] = None,
    unshare: Annotated[
        list[str] | None, typer.Option(metavar="IMAGE", help="Takes that back, for new disks.")
    ] = None,
    subnet: Annotated[
        list[str] | None,
        typer.Option(metavar="CIDR", help="A range for its bridges; else a free /20 and a /48."),
    ] = None,
    valid_for: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the kubeconfig is good for.")
    ] = "365d",
    server: Annotated[
        str, typer.Option(metavar="URL", help="Where the tenant reaches the API.")
    ] = "",
) -> None:
    """Print a tenant's kubeconfig. Run again, it changes what you name and prints another."""
    import yaml

    from poollet.api.quotas import CPU, MEMORY, STORAGE
    from poollet.client import tenants

    limits = {
        CPU: _count("--cpus", cpus),
        MEMORY: _size("--memory", memory),
        STORAGE: _size("--disk", disk),
        tenants.MACHINES: _count("--machines", machines),
    }
    given = {resource: amount for resource, amount in limits.items() if amount}
    lifetime = seconds(valid_for, "--valid-for")
    if lifetime < 600:
        raise Fatal("--valid-for must be 10m or more")
    terms = tenants.Terms(given, share or (), unshare or (), subnet or ())
    config = with_session(
        settings, "", lambda session: tenants.create_tenant(session, name, terms, lifetime, server)
    )
    print(yaml.safe_dump(config), end="")


def _count(flag: str, text: str) -> str:
    if not re.fullmatch("[0-9]{0,9}", text):
        raise Fatal(f"{flag} {text[:40]!r} is no whole number")
    return text


def _size(flag: str, text: str) -> str:
    from poollet.api.quantity import exactly
    from poollet.client.sizes import size_in

    return text if text in ("", "0") else exactly(size_in(flag, text))
