"""poollet drill, poollet failover, poollet recover"""

from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.base.text import age_of
from poollet.cli.api import API_OPTIONS, Name, Namespace, NoWait, Timeout, seconds, with_session
from poollet.cli.hosts.pools import Pool
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.api.compute import Machine
    from poollet.client.hosts.failover import Recovery
    from poollet.client.session import Session

app = typer.Typer()


@app.command()
@takes(*API_OPTIONS)
def drill(settings: Settings, pool: Pool, output: Output = Format.table) -> None:
    """Ask what would happen if a host died now. It harms nothing, and exits with 1 at a risk."""
    from poollet.api.operations.operation import FAILED
    from poollet.client.hosts import failover
    from poollet.logs import printable

    answer = with_session(settings, "", lambda session: failover.drill(session, pool))
    if output is Format.json:
        print_json(answer)
    else:
        rows = (
            (e.machine, e.failover, e.pool, failover.loss_of(e), failover.booted_of(e), e.problem)
            for e in answer.machines
        )
        columns = "MACHINE", "FAILOVER", "GOES TO", "LOSES", "BACKUP BOOTED", "WHY NOT BY ITSELF"
        print_table(columns, rows)
        switches = answer.switches.values() or [f"pool {pool} has no PowerSwitch"]
        print("", *map(printable, [*switches, answer.ready.message]), sep="\n")
    raise typer.Exit(answer.phase == FAILED)


@app.command("failover")
@takes(*API_OPTIONS)
def set_failover(
    settings: Settings,
    name: Name,
    from_backup: Annotated[
        bool, typer.Option("--from-backup", help="Its local disks may come from its newest backup.")
    ] = False,
    off: Annotated[bool, typer.Option("--off", help="It waits for its host, or for you.")] = False,
    namespace: Namespace = "",
) -> None:
    """Have a Machine start elsewhere by itself when its host is lost."""
    from poollet.api.failover import Failover
    from poollet.client.hosts import failover

    if off and from_backup:
        raise Fatal("give either --from-backup or --off")
    asked = Failover.NONE if off else Failover.FROM_BACKUP if from_backup else Failover.RESTART

    async def work(session: "Session") -> str:
        machine = await failover.set_failover(session, await session.machine(name), asked)
        if off:
            return f"{machine.name} no longer fails over"
        if why := await failover.why_no_failover(session, machine):
            raise Fatal(f"{machine.name} now asks for failover, but would not get it: {why}")
        return f"{machine.name} fails over when its host is lost"

    print(with_session(settings, namespace, work))


@app.command()
@takes(*API_OPTIONS)
def recover(
    settings: Settings,
    name: Name,
    target: Annotated[
        str, typer.Option("--from", metavar="TARGET", help="Else those that it was backed up to.")
    ] = "",
    namespace: Namespace = "",
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Bring a Machine of a fenced host back on another, with local disks from its newest backup."""
    from poollet.client.data import restore
    from poollet.client.hosts import failover

    limit = None if no_wait else seconds(timeout)

    async def find(session: "Session") -> "tuple[Machine, Recovery]":
        machine = await session.machine(name)
        return machine, await failover.plan_recovery(session, machine, target)

    async def work(session: "Session") -> None:
        await restore.restore(session, machine, recovery.ref, limit, recover=True)

    machine, recovery = with_session(settings, namespace, find)
    backup = f"its backup of {recovery.backup.taken_at[:19]}Z"
    confirm(
        f"Bring {machine.key} back from {backup}, which is {age_of(recovery.backup.taken_at)} old? "
        f"What it has written since to {', '.join(machine.local_disks)} stays on the lost host.",
        yes=yes,
    )
    with_session(settings, namespace, work)
    print(f"{machine.name} {'will be' if no_wait else 'is'} recovered from {backup}")
