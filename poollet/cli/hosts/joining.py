"""poollet init, poollet token, poollet join"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poollet.base.errors import Fatal
from poollet.base.options import StateOptions
from poollet.cli.hosts import service
from poollet.cli.hosts.host import print_findings
from poollet.cli.settings import Settings, read_config, takes
from poollet.options import (
    AgentOptions,
    ClientOptions,
    JoinOptions,
    LogOptions,
    RunOptions,
    TokenOptions,
)

if TYPE_CHECKING:
    from poollet.controlplane.joining import Offer
    from poollet.doctor.finding import Finding

ControlPlane = Annotated[
    bool, typer.Option("--control-plane", help="The new host also becomes a member of it.")
]
token_app = typer.Typer(help="Tokens that join hosts to the cluster.", no_args_is_help=True)
app = typer.Typer()


@app.command()
@takes(JoinOptions)
def init(settings: Settings) -> None:
    """Make this host a cluster of one, and start it. Run again, it changes nothing."""
    import asyncio

    from poollet.controlplane.programs import find_programs

    if not service.is_ours(settings):
        raise Fatal(
            "init starts the unit poollet.service, so it needs root, the package, and no other "
            "--config or --state-dir. Without those, use: poollet run --standalone --pool-name NAME"
        )
    missing = _settings_to_run_alone(settings)
    settings.add_to_file(missing)
    if faults := [each for each in _examine(settings) if each.verdict == "fault"]:
        print_findings(faults)
        raise Fatal("nothing was changed: mend that, and run `poollet init` again")
    os.environ["CACHE_DIRECTORY"] = service.CACHE
    asyncio.run(find_programs(lambda text: print(text, flush=True), upgrade=True))
    service.add_to_config(settings.file, missing)
    service.start()
    print_findings(each for each in _examine(settings) if each.verdict != "ok")
    name = settings.get(JoinOptions).pool_name
    print(f"{name} is a cluster of one{'' if missing else ' already'}.")
    print("Next: poollet launch debian/13 web")


def _settings_to_run_alone(settings: Settings) -> dict[str, str]:
    """Those that the config file lacks."""
    from poollet.options import joined_kubeconfig

    in_file = read_config(settings.file) if settings.file.exists() else {}
    options = settings.get(JoinOptions)
    if joined_kubeconfig(options).exists() or "kubeconfig" in in_file:
        raise Fatal("this host is part of another cluster: `poollet doctor` checks it")
    name = _pool_name(options)
    if in_file.get("pool-name", name) != name:
        raise Fatal(f"{settings.file} names this host {in_file['pool-name']}, and that stays")
    if "standalone" in in_file and not settings.get(RunOptions).standalone:
        raise Fatal(f"{settings.file} says `standalone: false`: remove that line")
    wanted = {"pool-name": name, "standalone": "true"}
    return {key: text for key, text in wanted.items() if key not in in_file}


def _pool_name(options: JoinOptions) -> str:
    import socket

    return AgentOptions(pool_name=options.pool_name or socket.gethostname().lower()).pool_name


def _examine(settings: Settings) -> list["Finding"]:
    import asyncio

    from poollet.doctor import examine
    from poollet.logs import configure_logs

    configure_logs(LogOptions(log_level="error"))
    return asyncio.run(examine(settings.get))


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
    control_plane: ControlPlane = False,
) -> None:
    """Print the line that joins another host."""
    import asyncio

    from poollet.controlplane.invitation import invitation

    kubeconfig = settings.get(ClientOptions).kubeconfig
    own = settings.get(StateOptions).state_dir / "kubeconfig"
    if not kubeconfig and not os.environ.get("KUBECONFIG") and os.access(own, os.R_OK):
        kubeconfig = own
    offer = None
    if control_plane and service.is_ours(settings):
        _serve_other_hosts(settings)
    if control_plane:
        kubeconfig, offer = own, asyncio.run(_offer(settings.get(StateOptions)))
    lifetime = settings.get(TokenOptions).token_ttl
    print(asyncio.run(invitation(kubeconfig, server, pool, lifetime, offer)))


def _serve_other_hosts(settings: Settings) -> None:
    """After `init`, the API is only on loopback. An address of the operator's own stays."""
    in_file = read_config(settings.file) if settings.file.exists() else {}
    if "standalone" in in_file and "standalone-address" not in in_file:
        service.add_to_config(settings.file, {"standalone-address": "0.0.0.0:6443"})
        service.stop()
        service.start()


async def _offer(state: StateOptions) -> "Offer":
    from poollet.cli.hosts.local import ask_agent
    from poollet.controlplane.administration import own_folder
    from poollet.controlplane.joining import Offer

    own_folder(state)
    return await Offer.of_this_member(state, await ask_agent(state, "open-to-members"))


@app.command()
@takes(JoinOptions)
def join(
    settings: Settings,
    server: Annotated[str, typer.Argument(help="The API server's URL.")],
    ca_hash: Annotated[str, typer.Option(metavar="sha256:HEX", help="Pins its authority.")],
    ca_file: Annotated[
        Path | None, typer.Option(help="That authority, if the server shows it to no stranger.")
    ] = None,
    control_plane: ControlPlane = False,
) -> None:
    """Add this host to a cluster, and start it. `token create` prints the whole line."""
    import asyncio
    import getpass

    from poollet.credentials import joining
    from poollet.logs import configure_logs
    from poollet.options import joined_kubeconfig

    options = settings.get(JoinOptions)
    if options.membership_file.exists():
        raise Fatal("this host is a member of a control plane: see `poollet control-plane status`")
    if settings.get(RunOptions).standalone:
        raise Fatal(f"this host is a cluster of its own, by `standalone` in {settings.file}")
    if control_plane and options.control_plane_dir.exists():
        raise Fatal(
            f"this host once ran a cluster of its own: move {options.control_plane_dir} away"
        )
    typed = getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.read(200)
    parts = typed.strip().split(".", 2)
    token, key = ".".join(parts[:2]), "".join(parts[2:])
    if control_plane and not key:
        raise Fatal("--control-plane needs a line from `poollet token create --control-plane`")
    configure_logs(LogOptions(log_level="error"))
    cluster = asyncio.run(joining.pinned_cluster(server, ca_hash.strip().lower(), ca_file))
    if had_joined := (stored := joined_kubeconfig(options)).exists():
        pool = joining.joined_as(stored)
        is_news = joining.knows(stored, cluster) and (
            joining.redirect(stored, cluster) or control_plane
        )
        if not is_news:
            raise Fatal(f"this host has joined already: to join anew, remove {stored}")
    else:
        pool = _pool_name(options)
        asyncio.run(joining.join(cluster, token, pool, stored))
    if control_plane:
        _become_a_member(settings, pool, cluster, (token, key))
    if not service.is_ours(settings):
        print(f"Joined as pool {pool}. Now {'restart' if had_joined else 'start'} `poollet run`.")
        return
    if had_joined:
        service.stop()
    service.start()
    role = _role_once_caught_up(options) if control_plane else "`poollet pools` shows the cluster"
    print_findings(each for each in _examine(settings) if each.verdict != "ok")
    print(f"Joined as pool {pool}, and started. {role}.")


def _become_a_member(
    settings: Settings, pool: str, cluster: dict[str, Any], secret: tuple[str, str]
) -> None:
    import asyncio
    import json
    import shutil

    from poollet.controlplane.joining import join_control_plane

    async def take_options(offer: "Offer") -> None:
        if "standalone-ovn" in offer.options and not shutil.which("ovn-northd"):
            raise Fatal("the members run OVN's databases: install the package ovn-central")
        in_file = read_config(settings.file) if settings.file.exists() else {}
        missing = {k: json.dumps(value) for k, value in offer.options.items() if k not in in_file}
        if service.is_ours(settings):
            service.add_to_config(settings.file, missing)
        elif missing:
            print("Give `poollet run` the options of the other members:", missing)

    if service.is_ours(settings):
        os.environ["CACHE_DIRECTORY"] = service.CACHE
    asyncio.run(join_control_plane(settings.get(JoinOptions), pool, cluster, secret, take_options))


def _role_once_caught_up(options: JoinOptions) -> str:
    import asyncio

    from poollet.controlplane.joining import until_caught_up

    if asyncio.run(until_caught_up(options)):
        return "It is a member of the control plane, and votes"
    return "It keeps a copy of the control plane, and votes once one more member has joined"
