"""The commands that list Machines and change them, through the API."""

import datetime
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal, Transient
from poollet.cli.api import (
    API_OPTIONS,
    Everywhere,
    Listed,
    Name,
    Names,
    Namespace,
    NoWait,
    Timeout,
    limit_of,
    seconds,
    with_session,
)
from poollet.cli.machines.launch import ClassName, require_one_size
from poollet.cli.machines.trash import print_trash, purge_deleted
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.api.compute import Machine
    from poollet.client.data.trash import Listing
    from poollet.client.listing import Row
    from poollet.client.session import Session

app = typer.Typer()
_COLUMNS = ("NAMESPACE", "NAME", "STATE", "READY", "ADDRESSES", "POOL", "CLASS", "AGE", "NOTE")
Change = Callable[["Session", "Machine", float | None], Awaitable[None]]


@app.command("list")
@takes(*API_OPTIONS)
def list_machines(
    settings: Settings,
    namespace: Listed = "",
    everywhere: Everywhere = False,
    deleted: Annotated[bool, typer.Option("--deleted", help="Those in the trash.")] = False,
    output: Output = Format.table,
) -> None:
    """List the Machines of the whole cluster."""
    import contextlib

    from poollet.client.listing import namespace_to_list, rows_in
    from poollet.kube.errors import Denied

    async def work(session: "Session") -> list["Row"]:
        if everywhere:
            return await rows_in(session, "")
        if not namespace and session.namespace == "default":
            with contextlib.suppress(Denied):
                return await rows_in(session, "")
        return await rows_in(session, session.namespace)

    async def in_trash(session: "Session") -> "Listing":
        from poollet.client.data.trash import list_trash

        meant = await namespace_to_list(session, namespace, everywhere=everywhere)
        return await list_trash(session, meant)

    if namespace and everywhere:
        raise Fatal("give either --namespace or --all-namespaces")
    if deleted:
        return print_trash(with_session(settings, namespace, in_trash), output)
    rows = with_session(settings, namespace, work)
    if output is Format.json:
        return print_json(rows)
    return print_machines(rows)


def print_machines(rows: list["Row"]) -> None:
    print_table(_COLUMNS, map(_cells, rows))


@app.command()
@takes(*API_OPTIONS)
def start(
    settings: Settings,
    names: Names,
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Power Machines on."""
    from poollet.client import power

    _change_all(settings, namespace, names, power.start, "running", limit_of(timeout, no_wait))


@app.command()
@takes(*API_OPTIONS)
def stop(
    settings: Settings,
    names: Names,
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Shut Machines down. They keep their disks, addresses and capacity."""
    from poollet.client import power

    _change_all(settings, namespace, names, power.stop, "stopped", limit_of(timeout, no_wait))


@app.command()
@takes(*API_OPTIONS)
def restart(
    settings: Settings,
    names: Names,
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Shut Machines down and start them again, with any new hardware."""
    from poollet.client import power

    _change_all(settings, namespace, names, power.restart, "restarted", limit_of(timeout, no_wait))


@app.command()
@takes(*API_OPTIONS)
def delete(
    settings: Settings,
    names: Names,
    namespace: Namespace = "",
    yes: Yes = False,
    purge: Annotated[
        bool, typer.Option("--purge", help="For good: skip the trash, or empty it of these.")
    ] = False,
    skip_hook: Annotated[
        bool, typer.Option("--skip-hook", help="Do not wait for a fleet's beforeRemoval.")
    ] = False,
    discard_disks: Annotated[
        bool,
        typer.Option("--discard-disks", help="A group's next member gets empty local disks."),
    ] = False,
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Move Machines to the trash, with their local disks and snapshots. Their backups stay."""
    import functools

    from poollet.api.operations.evictions import (
        DISCARD_DISKS,
        LEAVES_DISKS,
        SKIP_HOOK,
        is_lost,
        was_scaled_away,
    )
    from poollet.api.trash import SKIP_TRASH, is_protected
    from poollet.client import power

    def keeps_data(machine: "Machine") -> bool:
        return LEAVES_DISKS in machine.metadata.annotations and not discard_disks

    def ask(machines: list["Machine"]) -> None:
        for each in filter(is_protected, machines):
            raise Fatal(f"{each.name} is protected: `poollet unprotect {each.key}` ends that")
        for each in filter(keeps_data, machines):
            if is_lost(each) or was_scaled_away(each):
                raise Fatal(
                    f"{each.name} is there for its data disks: --discard-disks gives them up"
                )
        listed = ", ".join(str(machine.key) for machine in machines)
        if all(map(keeps_data, machines)):
            confirm(f"Replace {listed}? Data disks stay; other disks and snapshots go.", yes=yes)
        elif purge:
            confirm(f"Delete {listed} for good, with all local disks and snapshots?", yes=yes)
        else:
            confirm(f"Stop {listed}, and move all disks and snapshots to the trash?", yes=yes)

    if purge and not (names := purge_deleted(settings, namespace, names, yes=yes)):
        return
    asked = {SKIP_HOOK: skip_hook, DISCARD_DISKS: discard_disks, SKIP_TRASH: purge}
    remove = functools.partial(power.delete, marks=[mark for mark in asked if asked[mark]])
    result = "deleted for good" if purge else "deleted"
    _change_all(settings, namespace, names, remove, result, limit_of(timeout, no_wait), ask)


@app.command()
@takes(*API_OPTIONS)
def resize(
    settings: Settings,
    name: Name,
    class_name: ClassName = "",
    cpus: Annotated[str, typer.Option(metavar="N", help="Else as it is.")] = "",
    memory: Annotated[str, typer.Option(metavar="SIZE", help="Else as it is.")] = "",
    disk: Annotated[
        list[str] | None, typer.Option(metavar="VOLUME=SIZE", help="It grows at once. +SIZE adds.")
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Restart it, if the new size needs that.")
    ] = False,
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Change a Machine's CPUs and memory, or grow its disks. A running guest grows at once."""
    from poollet.api.reasons import MachineReason
    from poollet.client import power
    from poollet.client import resize as resizing

    require_one_size(class_name, cpus, memory)
    if not (class_name or cpus or memory or disk):
        raise Fatal("give --class, --cpus, --memory or --disk")
    if restart and not (class_name or cpus or memory):
        raise Fatal("--restart is for new CPUs or memory: a disk grows without one")
    limit = limit_of(timeout, no_wait)

    async def work(session: "Session") -> None:
        machine = await session.machine(name)
        sizes = await resizing.disk_sizes(session, machine, disk or [])
        new = None
        if class_name or cpus or memory:
            new = await resizing.wanted_class(session, machine, class_name, cpus, memory)
        # Only the host's answer tells whether a restart would bring anything.
        needed = seconds(timeout) if restart else limit
        machine = await resizing.resize(session, machine, new, sizes, needed)
        pending = await resizing.not_in_force(session, machine) if new and needed else None
        if pending and restart:
            await power.restart(session, machine, limit)
        session.progress.clear()
        if no_wait:
            print(f"{name} is being resized")
        elif restart or not pending:
            print(f"{name} is resized")
        elif pending.reason == MachineReason.NOT_TAKEN:
            print(f"{name} has grown, but {pending.message}: poollet restart {name}")
        else:
            print(f"{pending.message}. To start it anew: poollet restart {name}")

    with_session(settings, namespace, work)


def _change_all(
    settings: Settings,
    namespace: str,
    names: list[str],
    change: Change,
    result: str,
    limit: float | None,
    ask: Callable[[list["Machine"]], None] = lambda _: None,
) -> None:
    """Nothing changes unless all of them exist. One that fails holds up no other."""
    import asyncio

    async def find(session: "Session") -> list["Machine"]:
        return [await session.machine(name) for name in dict.fromkeys(names)]

    async def change_one(session: "Session", machine: "Machine") -> str:
        try:
            await change(session, machine, limit)
        except (Fatal, Transient) as error:
            return str(error)
        session.progress.clear()
        print(f"{machine.name} {'is' if limit else 'will be'} {result}")
        return ""

    async def work(session: "Session") -> None:
        failures = await asyncio.gather(*(change_one(session, machine) for machine in machines))
        if any(failures):
            raise Fatal("; ".join(filter(None, failures)))

    machines = with_session(settings, namespace, find)
    ask(machines)
    with_session(settings, namespace, work)


def _cells(row: "Row") -> list[str]:
    reported = [f"{each}(guest)" for each in row.guest_addresses if each not in row.addresses]
    ready = {True: "yes", False: "no", None: ""}[row.ready]
    addresses = ",".join([*row.addresses, *reported])
    place = [row.pool, row.class_name, _age(row.created)]
    return [row.namespace, row.name, row.state, ready, addresses, *place, row.note]


def _age(created: str) -> str:
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(created)
    passed = max(0, int(age.total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if passed >= 2 * length:
            return f"{passed // length}{unit}"
    return f"{passed}s"
