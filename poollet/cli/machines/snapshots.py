"""poollet snapshot"""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Name, Namespace, NoWait, Timeout, seconds, with_session
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table, size
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.api.snapshots import Backup, MachineSnapshot
    from poollet.client.session import Session

app = typer.Typer(
    no_args_is_help=True, help="Snapshots and backups of VMs: take, list, restore, delete."
)

From = Annotated[
    str, typer.Option("--from", metavar="TARGET", help="Means the backups in that BackupTarget.")
]
ByPool = Annotated[
    str, typer.Option("--pool", metavar="NAME", help="With --from: the host that is to do it.")
]

_SNAPSHOT_COLUMNS = ("machine", "name", "state", "takenAt", "consistency", "size", "backup", "note")
_BACKUP_COLUMNS = ("machine", "name", "takenAt", "consistency", "id", "vm")


@app.command("create")
@takes(*API_OPTIONS)
def create_snapshot(
    settings: Settings,
    name: Name,
    snapshot: Annotated[str, typer.Argument(help="Its name. Else the time.")] = "",
    to: Annotated[str, typer.Option(metavar="TARGET", help="Also back it up there.")] = "",
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Take a snapshot of all a Machine's disks at one instant."""
    from poollet.client.data import snapshots

    limit = seconds(timeout)

    async def work(session: "Session") -> str:
        machine = await session.machine(name)
        made = await snapshots.order(session, machine, snapshot, to)
        subject = f"snapshot {snapshots.short_name(made.name, machine.name)} of {machine.name}"
        if no_wait:
            return f"{subject} will be taken"
        made = await snapshots.until_taken(session, made, limit)
        if to:
            await snapshots.until_backed_up(session, made)
        return f"{subject} is taken, {_how_taken(made)}" + (
            f", and backed up to {to}" if to else ""
        )

    print(with_session(settings, namespace, work))


@app.command("list")
@takes(*API_OPTIONS)
def list_snapshots(
    settings: Settings,
    name: Annotated[str, typer.Argument(help="A Machine. Else all in the namespace.")] = "",
    target: From = "",
    pool: ByPool = "",
    namespace: Namespace = "",
    output: Output = Format.table,
) -> None:
    """List snapshots, or the finished backups in a target."""
    from poollet.client.data import snapshots
    from poollet.client.data.backups import backups_for

    require_target_for_pool(target, pool)

    async def work(session: "Session") -> tuple[list[dict[str, object]], str]:
        key = session.key(name)
        if target:
            listed = await (await backups_for(session, name, target, pool)).all()
            own = (each for each in listed.backups if key.name in ("", each.machine))
            return list(map(_backup_row, own)), listed.gap
        if name:
            found = await snapshots.snapshots_of(session, await session.machine(name))
        else:
            found = await snapshots.snapshots_in(session, key.namespace)
        return [snapshots.row_of(each) for each in found], ""

    rows, gap = with_session(settings, namespace, work)
    if output is Format.json:
        print_json(rows)
    else:
        columns = _BACKUP_COLUMNS if target else _SNAPSHOT_COLUMNS
        headings = [column.removesuffix("At").upper() for column in columns]
        print_table(headings, ([_cell(c, row[c]) for c in columns] for row in rows))
    if gap:
        raise Fatal(gap)


@app.command("restore")
@takes(*API_OPTIONS)
def restore_snapshot(
    settings: Settings,
    name: Name,
    snapshot: Annotated[str, typer.Argument(help="With --from, else the newest backup.")] = "",
    target: From = "",
    pool: ByPool = "",
    namespace: Namespace = "",
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Bring a Machine back to a snapshot. From a backup, one that is gone is made anew."""
    from poollet.api.compute import Machine
    from poollet.api.snapshots import MachineSnapshot
    from poollet.client.data import restore, snapshots
    from poollet.client.data.backups import backups_for

    require_target_for_pool(target, pool)
    if not (snapshot or target):
        raise Fatal(f"name a snapshot: `poollet snapshot list {name}` shows them")
    wait = None if no_wait else seconds(timeout)

    async def find(session: "Session") -> "tuple[Machine | None, MachineSnapshot | Backup]":
        if not target:
            machine = await session.machine(name)
            return machine, await snapshots.find_ready(session, machine, snapshot)
        present = await session.kube.get(Machine, session.key(name))
        if present and pool not in ("", present.pool):
            raise Fatal(f"{name} is in pool {present.pool}: delete it first, or leave out --pool")
        backups = await backups_for(session, name, target, pool)
        return present, await backups.find(session.key(name), snapshot)

    async def work(session: "Session") -> str:
        if isinstance(source, MachineSnapshot):
            assert machine
            return await restore.restore(session, machine, source.name, wait)
        backups = await backups_for(session, name, target, pool)
        if machine:
            return await restore.restore(session, machine, backups.ref_to(source), wait)
        await backups.make_machine(source, session.key(name), pool, wait)
        return ""

    machine, source = with_session(settings, namespace, find)
    own_name = snapshots.short_name(source.name, name.rpartition("/")[2])
    state = f"backup {own_name}" if target else f"snapshot {own_name}"
    if machine:
        confirm(f"Stop {machine.key}, and bring it back to {state}?", yes=yes)
    note = with_session(settings, namespace, work)
    print(f"{name} {'will be' if no_wait else 'is'} restored from {state}{note and f': {note}'}")


@app.command("delete")
@takes(*API_OPTIONS)
def delete_snapshot(
    settings: Settings,
    name: Name,
    snapshot: Annotated[str, typer.Argument(help="Its name. A backup may be given by its ID.")],
    target: From = "",
    pool: ByPool = "",
    namespace: Namespace = "",
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Delete a snapshot, but not its backup. With --from, delete the backup."""
    from poollet.client.data import snapshots
    from poollet.client.data.backups import backups_for

    require_target_for_pool(target, pool)
    if not snapshot:
        raise Fatal("name a snapshot")
    limit = None if no_wait else seconds(timeout)

    async def find_snapshot(session: "Session") -> "MachineSnapshot":
        return await snapshots.find(session, await session.machine(name), snapshot)

    async def find_backup(session: "Session") -> "Backup":
        backups = await backups_for(session, name, target, pool)
        return await backups.find(session.key(name), snapshot)

    async def delete_backup(session: "Session") -> None:
        backups = await backups_for(session, name, target, pool)
        await backups.delete(backup)

    if target:
        backup = with_session(settings, namespace, find_backup)
        confirm(f"Delete backup {snapshot} of {name} from {target}?", yes=yes)
        with_session(settings, namespace, delete_backup)
        print(f"backup {snapshot} of {name} is deleted")
    else:
        found = with_session(settings, namespace, find_snapshot)
        confirm(f"Delete snapshot {snapshot} of {name}?", yes=yes)
        with_session(settings, namespace, lambda s: snapshots.delete(s, found, limit))
        print(f"snapshot {snapshot} of {name} {'will be' if no_wait else 'is'} deleted")


def require_target_for_pool(target: str, pool: str) -> None:
    if pool and not target:
        raise Fatal("--pool goes only with --from: a snapshot is where its Machine is")


def _how_taken(snapshot: "MachineSnapshot") -> str:
    from iri.snapshots import Consistency

    if snapshot.status.consistency == Consistency.FROZEN:
        return "with its file systems frozen"
    if snapshot.status.consistency == Consistency.OFF:
        return "while it was off"
    return "as after a power cut"


def _backup_row(backup: "Backup") -> dict[str, object]:
    from poollet.client.data.snapshots import short_name

    return {
        "machine": backup.machine,
        "name": short_name(backup.name, backup.machine),
        "takenAt": backup.taken_at,
        "consistency": backup.consistency,
        "id": backup.id,
        "vm": backup.vm,
    }


def _cell(column: str, value: object) -> object:
    if isinstance(value, int):
        return size(value).replace(" ", "")
    return re.sub(r"\.\d+", "", str(value)) if column == "takenAt" else value
