"""poollet show, poollet pools, poollet top"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Everywhere, Listed, Name, Namespace, with_session
from poollet.cli.output import Format, Output, print_json, print_table, size
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.client.hosts.load import Amount, Load, PoolRow
    from poollet.client.session import Session
    from poollet.client.showing import Details

app = typer.Typer()
_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_BETWEEN_SAMPLES = 2.0  # seconds
_POOL_COLUMNS = ("NAME", "STATE", "CORDONED", "ADDRESS", "MACHINES")
_LOAD_COLUMNS = ("CPU", "MEMORY", "DISK-READ/S", "DISK-WRITE/S", "NET-IN/S", "NET-OUT/S")


@app.command()
@takes(*API_OPTIONS)
def show(
    settings: Settings, name: Name, namespace: Namespace = "", output: Output = Format.table
) -> None:
    """Show one Machine, with its disks, NICs and snapshots."""
    from poollet.client.showing import details_of

    async def work(session: "Session") -> "Details":
        return await details_of(session, await session.machine(name))

    details = with_session(settings, namespace, work)
    return print_json(details) if output is Format.json else _print_details(details)


@app.command()
@takes(*API_OPTIONS)
def pools(settings: Settings, output: Output = Format.table) -> None:
    """List the hosts, with the CPUs, memory and disk that are used and free."""
    from poollet.client.hosts.load import pool_rows

    rows = with_session(settings, "", pool_rows)
    if output is Format.json:
        return print_json(rows)
    amounts = [f"{what}-{part}" for what in ("CPUS", "MEMORY", "DISK") for part in ("USED", "FREE")]
    return print_table([*_POOL_COLUMNS, *amounts], map(_pool_cells, rows))


@app.command()
@takes(*API_OPTIONS)
def top(
    settings: Settings,
    namespace: Listed = "",
    everywhere: Everywhere = False,
    once: Annotated[
        bool, typer.Option("--once", help="Print one table, as it does without a terminal.")
    ] = False,
    output: Output = Format.table,
) -> None:
    """Show what running Machines use, with the busiest first. 100% is one CPU of the host."""
    import asyncio

    from poollet.client.hosts.load import loads_between, sample
    from poollet.client.listing import namespace_to_list

    goes_on = sys.stdout.isatty() and output is Format.table and not once

    async def work(session: "Session") -> None:
        meant = await namespace_to_list(session, namespace, everywhere=everywhere)
        before = await sample(session, meant)
        while True:
            await asyncio.sleep(_BETWEEN_SAMPLES)
            after = await sample(session, meant)
            loads = loads_between(before, after)
            if output is Format.json:
                print_json(loads)
            else:
                print(_CLEAR_SCREEN if goes_on else "", end="")
                print_table(["NAMESPACE", "NAME", "POOL", *_LOAD_COLUMNS], map(_load_cells, loads))
            if not goes_on and after.gaps:
                raise Fatal("; ".join(after.gaps))
            if not goes_on:
                return
            for gap in after.gaps:
                session.progress.print(gap)
            before = after

    with_session(settings, namespace, work)


def _print_details(details: "Details") -> None:
    from poollet.logs import printable

    readiness = {True: ", ready", False: ", not ready", None: ""}[details.ready]
    facts = {
        "Name": f"{details.namespace}/{details.name}",
        "State": details.state + readiness + (", protected" if details.protected else ""),
        "Pool": details.pool,
        "Size": f"{details.cpus} CPUs, {size(details.memory)} (class {details.class_name})",
        "Profile": details.profile,
        "Created": details.created,
        "VM": details.vm,
        "Guest reports": ", ".join(details.guest_addresses),
        "Snapshots": ", ".join(details.snapshots),
        "Last backup": details.last_backup,
        "Backup booted": details.booted_backup or "never" * bool(details.boot_problem),
        "Boot failure": details.boot_problem,
        "Failover": details.failover,
        "Former disks": details.former_disks,
        "Waits for": "; ".join(details.waits_for),
    }
    for label, text in facts.items():
        if text:
            print(printable(f"{label + ':':15}{text}"))
    print()
    disks = ([d.name, size(d.size) if d.size else "", d.state, d.source] for d in details.disks)
    print_table(["DISK", "SIZE", "STATE", "SOURCE"], disks)
    print()
    nics = ([n.name, n.network, n.state, n.mac, ",".join(n.addresses)] for n in details.nics)
    print_table(["NIC", "NETWORK", "STATE", "MAC", "ADDRESSES"], nics)


def _pool_cells(row: "PoolRow") -> list[object]:
    def parts(amount: "Amount | None", shown: Callable[[int], str]) -> list[str]:
        return [shown(amount.used), shown(amount.free)] if amount else ["", ""]

    return [
        row.name,
        row.state + (",fenced" if row.fenced else ""),
        "yes" if row.cordoned else "no",
        row.address,
        "" if row.machines is None else row.machines,
        *parts(row.cpus, str),
        *parts(row.memory, _one_word),
        *parts(row.disk, _one_word),
    ]


def _load_cells(load: "Load") -> list[str]:
    amounts = load.memory, load.disk_read, load.disk_write, load.network_in, load.network_out
    return [load.namespace, load.name, load.pool, f"{load.cpus:.0%}", *map(_one_word, amounts)]


def _one_word(count: int) -> str:
    return size(count).replace(" ", "")
