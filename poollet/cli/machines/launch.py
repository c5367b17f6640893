"""poollet launch"""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Namespace, NoWait, Timeout, seconds, with_session
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.api.compute import Machine
    from poollet.client.launching.first_boot import FirstBoot
    from poollet.client.session import Session

app = typer.Typer()
ClassName = Annotated[str, typer.Option("--class", metavar="NAME", help="A MachineClass.")]


class Goal(StrEnum):
    """What `launch` waits for."""

    running = "running"
    ready = "ready"


class Firmware(StrEnum):
    """The values of --firmware."""

    UEFI = "UEFI"
    BIOS = "BIOS"


@app.command()
@takes(*API_OPTIONS)
def launch(
    settings: Settings,
    image: Annotated[
        str,
        typer.Argument(
            help="An alias such as debian/13, an imported name, a URL, or REGISTRY/NAME:TAG."
        ),
    ],
    name: Annotated[str, typer.Argument(help="The Machine's. Else one is made up.")] = "",
    iso: Annotated[
        bool, typer.Option("--iso", help="Boot it as a CD-ROM, as for a name that ends in .iso.")
    ] = False,
    class_name: ClassName = "",
    cpus: Annotated[str, typer.Option(metavar="N", help="Else 1.")] = "",
    memory: Annotated[str, typer.Option(metavar="SIZE", help="Else 1Gi.")] = "",
    disk: Annotated[
        str, typer.Option(metavar="SIZE", help="Else the image's own; 10Gi in Ceph.")
    ] = "",
    volume_class: Annotated[
        str, typer.Option(metavar="NAME", help="Makes the disk a Volume of that class.")
    ] = "",
    network: Annotated[
        str, typer.Option(metavar="NAME", help="Else `default`, which is made if it is missing.")
    ] = "",
    subnet: Annotated[
        str, typer.Option(metavar="CIDR", help="Makes the Network. `default` gets a free /24.")
    ] = "",
    pool: Annotated[str, typer.Option(metavar="NAME", help="Else the scheduler chooses.")] = "",
    profile: Annotated[str, typer.Option(metavar="NAME", help="A MachineProfile.")] = "",
    failover: Annotated[
        bool, typer.Option("--failover", help="Start it elsewhere by itself if its host is lost.")
    ] = False,
    firmware: Annotated[
        Firmware | None,
        typer.Option(case_sensitive=False, help="Else the one that its disk needs."),
    ] = None,
    ssh_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Public keys. Else those in ~/.ssh.")
    ] = None,
    user_data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For cloud-init or Ignition.")
    ] = None,
    wait: Annotated[
        Goal | None,
        typer.Option(
            help="Else ready, if the profile has a probe. Without a profile, ready is SSH."
        ),
    ] = None,
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the manifests.")] = False,
    namespace: Namespace = "",
) -> None:
    """Make a Machine and all that it needs, and wait for it."""
    from poollet.base.tasks import in_thread
    from poollet.client.images.aliases import resolved
    from poollet.client.launching import launch as launching
    from poollet.client.launching.classes import is_volume_class_known
    from poollet.client.launching.plan import LaunchRequest, plan_launch
    from poollet.client.machine_waiting import is_ready, wait_until

    require_one_size(class_name, cpus, memory)
    if wait and no_wait:
        raise Fatal("give either --wait or --no-wait")
    limit = seconds(timeout)

    async def work(session: "Session") -> None:
        meant = (
            image
            if await in_thread(os.path.isfile, image)
            else await resolved(session, image, pool)
        )
        request = LaunchRequest(
            image=meant,
            firmware=str(firmware or ""),
            name=name,
            class_name=class_name,
            cpus=cpus,
            memory=memory,
            disk=disk,
            volume_class=volume_class,
            network=network,
            subnet=subnet,
            pool=pool,
            profile=profile,
            is_iso=iso,
            failover=failover,
            needs_probe=wait is Goal.ready,
            first_boot=await _first_boot(session, meant, ssh_key, user_data, dry_run=dry_run),
        )
        plan = await plan_launch(session, request)
        if dry_run:
            print(launching.as_yaml(plan), end="")
            return
        if volume_class and not await is_volume_class_known(session, volume_class):
            session.progress.print(
                f"its disk waits for a storage provider with the class {volume_class}"
            )
        machine = await launching.launch(session, plan, wait=not no_wait, timeout=limit)
        if not no_wait and wait is not Goal.running:
            machine = await wait_until(session, machine, is_ready, limit)
        await print_how_to_connect(session, machine, ssh_key, has_screen=request.is_installer)
        if failover and not no_wait:
            from poollet.client.hosts.failover import why_no_failover

            if why := await why_no_failover(session, machine):
                session.progress.print(f"{machine.name} could not fail over yet: {why}")

    with_session(settings, namespace, work)


def require_one_size(class_name: str, cpus: str, memory: str) -> None:
    if class_name and (cpus or memory):
        raise Fatal("give either --class, or --cpus and --memory")
    if cpus and not (cpus.isascii() and cpus.isdigit()):
        raise Fatal(f"--cpus {cpus[:40]!r} is no whole number")


async def _first_boot(
    session: "Session", image: str, key_file: Path | None, user_data: Path | None, *, dry_run: bool
) -> "FirstBoot":
    from poollet.base.files import read_limited
    from poollet.client.guest import ssh
    from poollet.client.launching.first_boot import first_boot
    from poollet.client.launching.user_data import LARGEST

    given = read_limited(user_data, LARGEST) if user_data else b""
    if key_file:
        keys = ssh.public_keys_in(key_file)
    else:
        keys = await ssh.own_or_new_keys(session, dry_run=dry_run)
    return first_boot(keys, given, str(user_data or ""), image)


async def print_how_to_connect(
    session: "Session", machine: "Machine", key_file: Path | None, *, has_screen: bool
) -> None:
    import shlex

    from poollet.api.compute import SSH_USER
    from poollet.client.listing import row_of

    row = await row_of(session, machine)
    session.progress.clear()
    is_usual_namespace = row.namespace == session.kube.transport.credentials.namespace
    name = machine.name if is_usual_namespace else str(machine.key)
    if row.state == "Shutdown":
        print(f"{name} is made, in pool {row.pool}. Start it with: poollet start {name}")
        return
    if row.state != "Running":
        print(f"{name} is made. `poollet list` shows how it goes.")
        return
    where = f" at {', '.join(row.addresses)}" if row.addresses else ""
    print(f"{name} is {'ready' if row.ready else 'running'}{where}, in pool {row.pool}.")
    if has_screen:
        print(f"See it with: poollet screen {name}")
    elif SSH_USER in machine.metadata.annotations:
        command = ["poollet", "ssh", name]
        if key_file and key_file.suffix == ".pub":
            command[2:2] = ["-i", str(key_file.with_suffix(""))]
        print(f"Log in with: {shlex.join(command)}")
    else:
        print(f"See it with: poollet console {name}")
