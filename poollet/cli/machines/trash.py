"""poollet undelete, protect and unprotect, and the trash's part of list and delete"""

from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Names, Namespace, NoWait, Timeout, seconds, with_session
from poollet.cli.output import Format, confirm, print_json, print_table, size
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.api.trash import DeletedMachine
    from poollet.client.data.trash import Listing
    from poollet.client.session import Session

app = typer.Typer()
_COLUMNS = ("NAMESPACE", "NAME", "POOL", "DELETED", "EXPIRES", "SIZE", "ID")


@app.command()
@takes(*API_OPTIONS)
def undelete(
    settings: Settings,
    name: Annotated[str, typer.Argument(help="The last deleted of that name, or one's ID.")],
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Bring a Machine back from the trash, with its disks, snapshots and addresses."""
    from poollet.cli.machines.launch import print_how_to_connect
    from poollet.client.data.trash import find_deleted
    from poollet.client.data.undelete import undelete as bring_back

    limit = seconds(timeout)

    async def work(session: "Session") -> None:
        *older, entry = await find_deleted(session, session.key(name))
        if older:
            session.progress.print(
                f"of {len(older) + 1} in the trash, this is the one deleted last"
            )
        machine = await bring_back(session, entry, wait=not no_wait, timeout=limit)
        if no_wait or machine.spec.power == "Off":
            session.progress.clear()
            print(f"{entry.name} {'will be back' if no_wait else 'is back, and stopped as it was'}")
        else:
            await print_how_to_connect(session, machine, None, has_screen=False)

    with_session(settings, namespace, work)


@app.command()
@takes(*API_OPTIONS)
def protect(settings: Settings, names: Names, namespace: Namespace = "") -> None:
    """Have the API refuse to delete Machines, and their namespace."""
    _set_protection(settings, namespace, names, is_protected=True)


@app.command()
@takes(*API_OPTIONS)
def unprotect(settings: Settings, names: Names, namespace: Namespace = "") -> None:
    """Let Machines be deleted again."""
    _set_protection(settings, namespace, names, is_protected=False)


def print_trash(listing: "Listing", output: Format) -> None:
    if output is Format.json:
        print_json(listing.entries)
    else:
        print_table(_COLUMNS, map(_cells, listing.entries))
    if listing.gaps:
        raise Fatal("; ".join(listing.gaps[:5]))


def purge_deleted(settings: Settings, namespace: str, names: list[str], *, yes: bool) -> list[str]:
    """Purges those that only the trash has. Gives the others, which are Machines."""
    from poollet.api.compute import Machine
    from poollet.client.data import trash

    async def find(session: "Session") -> dict[str, list["DeletedMachine"]]:
        gone = [name for name in names if not await session.kube.get(Machine, session.key(name))]
        await trash.require_none_deleted(session, [session.key(n) for n in names if n not in gone])
        return {name: await trash.find_deleted(session, session.key(name)) for name in gone}

    async def purge(session: "Session") -> None:
        for entry in entries:
            await trash.purge(session, entry)
            print(f"{entry.name} is purged from the trash")

    found = with_session(settings, namespace, find)
    if entries := [entry for each in found.values() for entry in each]:
        listed = ", ".join(f"{each.namespace}/{each.name} ({each.deleted_at})" for each in entries)
        confirm(f"Purge {listed} from the trash, for good?", yes=yes)
        with_session(settings, namespace, purge)
    return [name for name in names if name not in found]


def _set_protection(
    settings: Settings, namespace: str, names: list[str], *, is_protected: bool
) -> None:
    from poollet.client import power

    async def work(session: "Session") -> None:
        for machine in [await session.machine(name) for name in names]:
            await power.set_protection(session, machine, is_protected=is_protected)
            print(f"{machine.name} is {'protected' if is_protected else 'no longer protected'}")

    with_session(settings, namespace, work)


def _cells(entry: "DeletedMachine") -> list[str]:
    times = [entry.deleted_at or "with-its-CRD", entry.expires_at or "never"]
    used = size(entry.size).replace(" ", "") if entry.deleted_at else ""
    return [entry.namespace, entry.name, entry.pool, *times, used, entry.id]
