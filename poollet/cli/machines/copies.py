"""The commands that copy a Machine: to another Machine, or to a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Name, Namespace, Timeout, seconds, with_session
from poollet.cli.machines.launch import print_how_to_connect
from poollet.cli.machines.snapshots import From
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.client.session import Session

app = typer.Typer()

Snapshot = Annotated[str, typer.Option(metavar="NAME", help="Else the Machine as it is now.")]


@app.command()
@takes(*API_OPTIONS)
def clone(
    settings: Settings,
    name: Name,
    new: Annotated[str, typer.Argument(help="The new Machine, as NAME or NAMESPACE/NAME.")],
    snapshot: Snapshot = "",
    target: From = "",
    pool: Annotated[
        str, typer.Option(metavar="NAME", help="Else its source's, or with --from any.")
    ] = "",
    network: Annotated[str, typer.Option(metavar="NAME", help="For all its NICs.")] = "",
    no_start: Annotated[bool, typer.Option("--no-start", help="Leave it stopped.")] = False,
    keep_tpm: Annotated[
        bool, typer.Option("--keep-tpm", help="Copy its TPM too, as a disk that is sealed needs.")
    ] = False,
    namespace: Namespace = "",
    timeout: Timeout = "10m",
) -> None:
    """Make a new Machine from another's disks, with its own identity and addresses."""
    from poollet.api.meta import Key
    from poollet.client.data.backups import backups_for
    from poollet.client.data.cloning import clone_machine
    from poollet.client.data.copy_plan import CloneOptions
    from poollet.client.launching.plan import require_free_name

    limit = seconds(timeout)
    how = CloneOptions(network, starts=not no_start, keeps_tpm=keep_tpm)

    async def work(session: "Session") -> None:
        source = session.key(name)
        asked = Key.parse(new)
        key = Key(asked.namespace or source.namespace, asked.name)
        if target and key.namespace != source.namespace:
            raise Fatal("a backup opens only in its own namespace: clone it there first")
        await require_free_name(session, key)
        if key == source:
            raise Fatal(f"to bring {name} itself back, use `poollet snapshot restore`")
        if target:
            backups = await backups_for(session, name, target, pool)
            backup = await backups.find(source, snapshot)
            made = await backups.make_machine(backup, key, pool, limit, how)
        else:
            machine = await session.machine(name)
            made = await clone_machine(session, machine, snapshot, key, pool, limit, how)
        await print_how_to_connect(session, made, None, has_screen=False)

    with_session(settings, namespace, work)


@app.command("export")
@takes(*API_OPTIONS)
def export_disk(
    settings: Settings,
    name: Name,
    file: Annotated[Path, typer.Argument(help="Its ending gives the format, such as .qcow2.")],
    snapshot: Snapshot = "",
    target: From = "",
    volume: Annotated[str, typer.Option(metavar="NAME", help="Else its first disk.")] = "",
    namespace: Namespace = "",
    timeout: Timeout = "10m",
) -> None:
    """Save a Machine's disk as a file that other hypervisors read. The guest runs on."""
    from poollet.client.data import stored
    from poollet.client.data.export import save
    from poollet.images.export import require_new_file

    require_new_file(file)
    limit = seconds(timeout)

    async def work(session: "Session") -> str:
        async with stored.opened(session, name, snapshot, target, limit) as source:
            chosen = source.volume(volume)
            await save(session, source.disk(chosen, file.suffix), file)
        others = ", ".join(each for each in source.disks if each != chosen)
        hint = f". --volume gives its others: {others}" if others and not volume else ""
        return f'{file} has volume "{chosen}" of {source.name}{hint}'

    print(with_session(settings, namespace, work))
