"""The commands that copy a Machine: to another Machine, or to a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Name, Namespace, Timeout, seconds, with_session
from poollet.cli.machines.launch import print_how_to_connect
from poollet.cli.machines.snapshots import ByPool, From, backups_for, require_target_for_pool
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.api.compute import Machine
    from poollet.api.meta import Key
    from poollet.client.launching.plan import Plan
    from poollet.client.session import Session

app = typer.Typer()

Snapshot = Annotated[str, typer.Option(metavar="NAME", help="Else the Machine as it is now.")]


@app.command()
@takes(*API_OPTIONS)
def clone(
    settings: Settings,
    name: Name,
    new: Annotated[str, typer.Argument(help="The new Machine's name.")],
    snapshot: Snapshot = "",
    target: From = "",
    pool: ByPool = "",
    keep_tpm: Annotated[
        bool, typer.Option("--keep-tpm", help="Copy its TPM too, as a disk that is sealed needs.")
    ] = False,
    namespace: Namespace = "",
    timeout: Timeout = "10m",
) -> None:
    """Make a new Machine from another's disks, with its own identity and addresses."""
    from poollet.api.meta import Key
    from poollet.client.data import restore, snapshots
    from poollet.client.data.copy_plan import CopyPlanner
    from poollet.client.launching.plan import require_free_name
    from poollet.kube.bundle import bundle_of

    require_target_for_pool(target, pool)
    limit = seconds(timeout)

    async def of_snapshot(session: "Session", key: "Key") -> "Machine":
        machine = await session.machine(name)
        given = await snapshots.find_ready(session, machine, snapshot) if snapshot else None
        source_name = given.name if given else snapshots.temporary_name()

        async def plan() -> "Plan":
            source = given or await snapshots.take_temporary(session, machine, source_name, limit)
            bundle = await bundle_of(session.kube.get, source.machine_then, source.status.disks)
            return await CopyPlanner(session, bundle, key, source.id).plan(machine.pool)

        return await restore.make_machine(session, key, source_name, plan, limit, keep_tpm=keep_tpm)

    async def of_backup(session: "Session", key: "Key") -> "Machine":
        backups = await backups_for(session, name, target, pool)
        backup = await backups.find(session.key(name), snapshot)
        return await backups.make_machine(backup, key, pool, limit, keep_tpm=keep_tpm)

    async def work(session: "Session") -> None:
        source = session.key(name)
        asked = Key.parse(new)
        if asked.namespace not in ("", source.namespace):
            raise Fatal("a clone is in the namespace of its source")
        key = Key(source.namespace, asked.name)
        await require_free_name(session, key)
        if key == source:
            raise Fatal(f"to bring {name} itself back, use `poollet snapshot restore`")
        made = await (of_backup if target else of_snapshot)(session, key)
        await print_how_to_connect(session, made, None, has_screen=False)

    with_session(settings, namespace, work)


@app.command("export")
@takes(*API_OPTIONS)
def export_disk(
    settings: Settings,
    name: Name,
    file: Annotated[Path, typer.Argument(help="Its ending gives the format, such as .qcow2.")],
    snapshot: Snapshot = "",
    volume: Annotated[str, typer.Option(metavar="NAME", help="Else its first disk.")] = "",
    namespace: Namespace = "",
    timeout: Timeout = "10m",
) -> None:
    """Save a Machine's disk as a file that other hypervisors read. The guest runs on."""
    from poollet.client.data import snapshots
    from poollet.client.data.export import export, volume_to_export
    from poollet.images.export import require_new_file

    require_new_file(file)
    limit = seconds(timeout)

    async def work(session: "Session") -> str:
        machine = await session.machine(name)
        async with snapshots.given_or_temporary(session, machine, snapshot, limit) as source:
            chosen = volume_to_export(source, volume)
            await export(session, machine, source, chosen, file)
        others = ", ".join(each for each in source.status.disks if each != chosen)
        hint = f". --volume gives its others: {others}" if others and not volume else ""
        return f'{file} has volume "{chosen}" of {machine.name}{hint}'

    print(with_session(settings, namespace, work))
