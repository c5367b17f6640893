"""The commands that move Machines between hosts, and that take a host out, through the API."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Name, Namespace, NoWait, Timeout, seconds, with_session
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.client.session import Session

app = typer.Typer()

Pool = Annotated[str, typer.Argument(help="A MachinePool.")]


@app.command()
@takes(*API_OPTIONS)
def migrate(
    settings: Settings,
    name: Name,
    to: Annotated[str, typer.Option(metavar="POOL", help="Else the scheduler chooses.")] = "",
    cold: Annotated[
        bool, typer.Option("--cold", help="Shut the guest down, and start it there.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check that it could.")] = False,
    namespace: Namespace = "",
    no_wait: NoWait = False,
) -> None:
    """Move a Machine to another host, as it runs. Ctrl-C cancels, unless it has arrived."""
    from poollet.api.meta import Ref
    from poollet.api.operations.migrations import MigrationSpec
    from poollet.client.hosts import migrate as moving
    from poollet.client.hosts.pools import find_pool

    if dry_run and no_wait:
        raise Fatal("--dry-run has only its result to give, so it can't go with --no-wait")

    async def work(session: "Session") -> str:
        await moving.require_own_control_plane(session)
        machine = await session.machine(name)
        if to:
            await find_pool(session, to)
        spec = MigrationSpec(
            machine_ref=Ref(name=machine.name),
            machine_pool_ref=Ref(name=to) if to else None,
            cold=cold,
            dry_run=dry_run,
        )
        if no_wait:
            ordered = await moving.order(session, machine, spec)
            return f"{machine.name} will be moved by MachineMigration {ordered.name}"
        pool = await moving.migrate(session, machine, spec)
        return f"{machine.name} {'could move' if dry_run else 'has moved'} to pool {pool}"

    print(with_session(settings, namespace, work))


@app.command()
@takes(*API_OPTIONS)
def drain(
    settings: Settings,
    pool: Pool,
    cold: Annotated[
        bool, typer.Option("--cold", help="Restart elsewhere what can't move as it runs.")
    ] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Power off what can't move.")] = False,
    ignore_fleets: Annotated[
        bool,
        typer.Option("--ignore-fleets", help="Stop their guests without asking, or any hook."),
    ] = False,
    timeout: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long to wait for guests that stop, or that others move."
        ),
    ] = "10m",
    no_wait: NoWait = False,
) -> None:
    """Close a pool to new Machines, and move its Machines away. It goes on without the command."""
    from poollet.api.meta import Ref
    from poollet.api.operations.drains import DrainSpec, DrainStep
    from poollet.api.operations.operation import FAILED
    from poollet.client.hosts import drain as draining
    from poollet.client.hosts.migrate import require_own_control_plane

    if ignore_fleets and not (cold or stop):
        raise Fatal("--ignore-fleets is for --cold or --stop: a live move asks no fleet")
    spec = DrainSpec(
        machine_pool_ref=Ref(name=pool),
        cold=cold,
        stop=stop,
        ignore_fleets=ignore_fleets,
        timeout_seconds=math.ceil(seconds(timeout)),
    )

    async def work(session: "Session") -> str:
        await require_own_control_plane(session)
        ordered = await draining.order(session, spec)
        if no_wait:
            return f"pool {pool} will be drained by {ordered}"
        status = (await draining.until_drained(session, ordered)).status
        session.progress.clear()
        if stopped := status.in_step(DrainStep.STOPPED):
            print(f"stopped, and still in pool {pool}: {' '.join(stopped)}")
        if status.phase == FAILED:
            raise Fatal(status.ready.message)
        return f"{status.ready.message}. `poollet uncordon {pool}` opens it again"

    print(with_session(settings, "", work))


@app.command()
@takes(*API_OPTIONS)
def uncordon(settings: Settings, pool: Pool) -> None:
    """Open a pool to Machines again, after a drain or a fence."""
    from poollet.client.hosts import pools

    with_session(settings, "", lambda session: pools.uncordon(session, pool))
    print(f"pool {pool} takes Machines again")


@app.command()
@takes(*API_OPTIONS)
def fence(
    settings: Settings,
    pool: Pool,
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Say that a host is off, so that its Machines start elsewhere or can be deleted."""
    from poollet.client.hosts import pools
    from poollet.client.hosts.migrate import require_own_control_plane
    from poollet.logs import printable

    limit = seconds(timeout)

    async def check(session: "Session") -> None:
        await require_own_control_plane(session)
        await pools.find_pool(session, pool)

    async def work(session: "Session") -> list[str]:
        before = await pools.machines_in(session, pool)
        await pools.fence(session, pool, None if no_wait else limit)
        return [] if no_wait else [await pools.fate_of(session, each) for each in before]

    with_session(settings, "", check)
    confirm(f"Is the host of pool {pool} really off? If not, guests may run twice.", yes=yes)
    for fate in with_session(settings, "", work):
        print(printable(fate))
    if no_wait:
        print(f"pool {pool} is cordoned, and is fenced unless its agent renews its Lease again")
    else:
        print(f"pool {pool} is fenced")


@app.command()
@takes(*API_OPTIONS)
def revoke(
    settings: Settings,
    pool: Pool,
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = "1m",
) -> None:
    """Shut a host out for good: its certificate opens nothing any more. Its guests run on."""
    from poollet.client.hosts import pools

    limit = None if no_wait else seconds(timeout)
    with_session(settings, "", lambda session: pools.require_revocable(session, pool))
    confirm(f"Shut pool {pool} out? Its Machines can then no longer be moved.", yes=yes)
    with_session(settings, "", lambda session: pools.revoke(session, pool, limit))
    print(f"pool {pool} is revoked. Power its host off, and then run `poollet fence {pool}`")


@app.command("cpu-models")
@takes(*API_OPTIONS)
def cpu_models(
    settings: Settings,
    pools: Annotated[list[str] | None, typer.Argument(help="MachinePools; else all.")] = None,
    output: Output = Format.table,
) -> None:
    """List the CPU models that all hosts can run, for their --cpu-model or a profile."""
    from poollet.client.hosts.pools import shared_cpu_models

    models = with_session(settings, "", lambda session: shared_cpu_models(session, pools or []))
    if output is Format.json:
        return print_json(models)
    return print_table(["MODEL"], ([model] for model in models))
