"""poollet file"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Name, Namespace, Timeout, seconds, with_session
from poollet.cli.machines.snapshots import From
from poollet.cli.output import Format, Output, print_json, print_table
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.client.data.stored import Entry
    from poollet.client.session import Session

app = typer.Typer(help="Single files from a snapshot or a backup.", no_args_is_help=True)
Snapshot = Annotated[
    str, typer.Option(metavar="NAME", help="Else the Machine as it is now, or its newest backup.")
]
_PATH = typer.Argument(help="As the guest has it. Each file system is also under /dev.")
_OPENING = "its host opens the disks, which takes a while at first"


@app.command("list")
@takes(*API_OPTIONS)
def list_files(
    settings: Settings,
    name: Name,
    path: Annotated[str, _PATH] = "/",
    snapshot: Snapshot = "",
    target: From = "",
    namespace: Namespace = "",
    timeout: Timeout = "10m",
    output: Output = Format.table,
) -> None:
    """List a folder of the guest."""
    import datetime

    from poollet.client.data import stored

    async def work(session: "Session") -> list["Entry"]:
        async with stored.opened(session, name, snapshot, target, seconds(timeout)) as source:
            session.progress.update(name, _OPENING)
            return await source.entries(path)

    def time_of(entry: "Entry") -> str:
        if not 0 < entry.modified < 1 << 36:
            return ""
        return f"{datetime.datetime.fromtimestamp(entry.modified, datetime.UTC):%FT%TZ}"

    entries = with_session(settings, namespace, work)
    if output is Format.json:
        return print_json(entries)
    rows = ((e.name, e.kind, e.size if e.kind == "file" else "", time_of(e)) for e in entries)
    return print_table(("NAME", "KIND", "BYTES", "MODIFIED"), rows)


@app.command("get")
@takes(*API_OPTIONS)
def get_file(
    settings: Settings,
    name: Name,
    path: Annotated[str, _PATH],
    file: Annotated[
        Path | None, typer.Argument(help="Else its own name here, and NAME.tar for a folder.")
    ] = None,
    snapshot: Snapshot = "",
    target: From = "",
    namespace: Namespace = "",
    timeout: Timeout = "10m",
) -> None:
    """Save a file of the guest, or a folder as a tar file. Nothing is overwritten."""
    from poollet.client.data import stored
    from poollet.client.data.export import save

    def require_new(place: Path) -> Path:
        if place.exists() or place.is_symlink():
            raise Fatal(f"{place} exists: name another file")
        if not place.parent.is_dir():
            raise Fatal(f"there is no folder {place.parent}")
        return place

    folder = file if file and file.is_dir() else Path()
    given = require_new(file) if file and file != folder else None

    async def work(session: "Session") -> str:
        async with stored.opened(session, name, snapshot, target, seconds(timeout)) as source:
            session.progress.update(name, _OPENING)
            is_folder = await source.is_folder(path)
            own_name = (Path(path).name.strip(".") and Path(path).name) or "root"
            place = given or require_new(folder / f"{own_name}{'.tar' * is_folder}")
            await save(session, source.content(path), place)
        return f"{place} has {path} of {source.name}{', as a tar file' * is_folder}"

    print(with_session(settings, namespace, work))
