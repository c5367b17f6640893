"""poollet image"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal, Transient
from poollet.base.options import StateOptions
from poollet.base.text import nearest
from poollet.cli.api import (
    API_OPTIONS,
    Namespace,
    Timeout,
    has_kubeconfig,
    seconds,
    users_kubeconfig,
    with_session,
)
from poollet.cli.api import Name as MachineName
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table, size
from poollet.cli.settings import Settings, takes
from poollet.images.options import ImageOptions
from poollet.options import UserOptions

if TYPE_CHECKING:
    from iri.images import ImageName, Reference
    from poollet.client.session import Session
    from poollet.images.cache import Entry, Image, ImageCache

app = typer.Typer(help="Aliases, imported images, and the host's cache.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="As a Machine's localDisk.image names it.")]


@app.command()
@takes(*API_OPTIONS)
def aliases(settings: Settings, output: Output = Format.table) -> None:
    """List the short names that `launch` takes, and whose checksums each goes by."""
    from poollet.client.images.aliases import aliases_in
    from poollet.client.images.catalogue import BUILT_IN

    found = BUILT_IN
    if has_kubeconfig(settings):
        found = list(with_session(settings, "", aliases_in).values())
    if output is Format.json:
        return print_json(found)
    return print_table(["ALIAS", "CHECKSUMS"], ([each.name, each.checksums] for each in found))


@app.command("list")
@takes(ImageOptions, UserOptions)
def list_images(
    settings: Settings,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="The imported images of all hosts, as off a host.")
    ] = False,
    output: Output = Format.table,
) -> None:
    """List this host's cached images, and how many disks rest on each."""
    if cluster or not _is_on_a_host(settings):
        from poollet.client.images import imported

        rows = with_session(settings, "", imported.rows)
        if output is Format.json:
            return print_json(rows)
        cells = ([r.name, r.architecture, r.digest[:19], ",".join(r.pools)] for r in rows)
        return print_table(["NAME", "ARCHITECTURE", "DIGEST", "POOLS"], cells)
    entries = _cache(settings).entries()
    if output is Format.json:
        return print_json(entries)
    return print_table(
        ["NAME", "DIGEST", "BOOT", "SIZE", "DISKS"],
        ([_names_of(e), e.digest[:19], e.boot, size(e.bytes_used), e.disks] for e in entries),
    )


@app.command()
@takes(ImageOptions)
def pull(settings: Settings, name: Name) -> None:
    """Download an image. If its tag has moved, new disks get the new image."""
    from iri.images import parse_image, shown

    reference = parse_image(name)
    with _progress(shown(name)) as progress:
        image = _cache(settings).pull(reference, progress)
    print(f"{shown(str(reference))} is {image.digest}")


@app.command("import")
@takes(ImageOptions, UserOptions)
def import_image(
    settings: Settings,
    name: Name,
    disk: Annotated[
        Path | None, typer.Argument(help="A disk in a usual format, or an ISO.")
    ] = None,
    kernel: Annotated[Path | None, typer.Option(help="A kernel to boot directly.")] = None,
    initramfs: Annotated[Path | None, typer.Option(help="The kernel's initramfs.")] = None,
    command_line: Annotated[str, typer.Option(help="The kernel's command line.")] = "",
    pool: Annotated[
        str, typer.Option(metavar="NAME", help="Uploads it there. Else to this host, or to any.")
    ] = "",
) -> None:
    """Give the cluster an image from files: a disk, a kernel with its initramfs, or both."""
    from iri.images import Reference
    from poollet.images.converting.formats import DISK, INITRAMFS, KERNEL

    if not kernel and (initramfs or command_line or not disk):
        raise Fatal("give a disk file, or --kernel with its --initramfs and --command-line")
    given = {DISK: disk, KERNEL: kernel, INITRAMFS: initramfs}
    files = {part: path for part, path in given.items() if path}
    for path in files.values():
        if not path.is_file():
            raise Fatal(f"{path} is no file")
    reference = Reference.parse(name)
    if pool or not _is_on_a_host(settings):
        from poollet.client.images.imported import importable, upload

        importable(name)
        with _progress(name) as progress:
            digest = with_session(
                settings, "", lambda s: upload(s, reference, files, command_line, pool, progress)
            )
    else:
        cache = _cache(settings)
        previous = cache.find(reference)
        with _progress(name) as progress:
            digest = cache.add(reference, files, command_line, progress).digest
        try:
            if not reference.registry:
                replaces = previous is not None and previous.digest != digest
                _tell_cluster(settings, reference, digest, replaces=replaces)
        except (Fatal, Transient):
            if previous:
                cache.name(reference, previous.digest)
            raise
    print(f"{reference} is {digest}")


@app.command()
@takes(*API_OPTIONS)
def publish(
    settings: Settings,
    machine: MachineName,
    name: Annotated[str, typer.Argument(help="The new image's.")],
    snapshot: Annotated[str, typer.Option(metavar="NAME", help="Else it must be stopped.")] = "",
    volume: Annotated[str, typer.Option(metavar="NAME", help="If it has several disks.")] = "",
    replace: Annotated[
        bool, typer.Option("--replace", help="Takes the place of an image of that name.")
    ] = False,
    namespace: Namespace = "",
    timeout: Timeout = "10m",
) -> None:
    """Make an image from a Machine's disk: a template, which any host can launch."""
    from poollet.client.images import imported

    reference, limit = imported.importable(name), seconds(timeout)

    async def work(session: "Session") -> str:
        source = await session.machine(machine)
        if not replace and any(row.name == str(reference) for row in await imported.rows(session)):
            raise Fatal(f"there is an image {reference}, which tenants may have: give --replace")
        return await imported.publish(session, source, reference, snapshot, volume, limit)

    print(f"{reference} is {with_session(settings, namespace, work)}")
    print(f"Launch it with: poollet launch {name} NAME")


@app.command()
@takes(ImageOptions)
def prune(
    settings: Settings,
    everything: Annotated[
        bool, typer.Option("--all", help="Also imported images, which can't be pulled again.")
    ] = False,
) -> None:
    """Delete the images that no disk rests on."""
    pruned = _cache(settings).prune(imported_too=everything)
    for entry in pruned:
        print(f"deleted {','.join(entry.names) or entry.digest}")
    print(f"freed {size(sum(entry.bytes_used for entry in pruned))}")


@app.command("rm")
@takes(ImageOptions, UserOptions)
def remove_image(
    settings: Settings,
    name: Name,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="An imported one from all hosts, as off a host.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Remove an image. Disks that rest on it keep working, and keep its space until they go."""
    from iri.images import is_imported, shown

    if cluster or not _is_on_a_host(settings):
        from poollet.client.images import imported

        meant = imported.importable(name)
        with_session(settings, "", lambda session: imported.require_known(session, meant))
        confirm(f"Remove {meant} from all hosts? It can't be pulled again.", yes=yes)
        with_session(settings, "", lambda session: imported.remove(session, meant))
    else:
        cache = _cache(settings)
        reference, image = _cached(cache, name)
        if is_imported(reference):
            confirm(f"Remove {reference}, which was imported, and may be the last copy?", yes=yes)
        cache.remove(reference, image)
    print(f"removed {shown(name)}")


@app.command("export")
@takes(ImageOptions)
def export_image(
    settings: Settings,
    name: Name,
    file: Annotated[Path, typer.Argument(help="Its ending gives the format, such as .qcow2.")],
) -> None:
    """Write an image's disk to a new file. A kernel and an initramfs go beside it."""
    from poollet.images.export import export

    cache = _cache(settings)
    _, image = _cached(cache, name)
    for written in export(image, cache.folder(image.digest), file):
        print(f"wrote {written}")
    if image.command_line:
        print(f"its kernel's command line is: {image.command_line}")


def _is_on_a_host(settings: Settings) -> bool:
    """Before its first start, a host has no state directory, and nothing names a cluster."""
    has_own = os.access(settings.get(StateOptions).state_dir, os.W_OK)
    return has_own or bool(settings.given(StateOptions)) or not users_kubeconfig(settings)


def _tell_cluster(settings: Settings, name: "Reference", digest: str, *, replaces: bool) -> None:
    from iri.server import is_served
    from poollet.cli.hosts.local import ask_agent
    from poollet.client.hosts.pools import find_pool
    from poollet.client.images.imported import record
    from poollet.images.fetching.cluster import digest_in_cluster

    async def work(session: "Session") -> None:
        pool = await find_pool(session, await ask_agent(options, "pool"))
        await record(session, name, digest, pool)

    options = settings.get(StateOptions)
    if not is_served(options.admin_socket):
        if replaces and not is_served(options.runtime_socket):
            raise Fatal(f"{name} stays as it was: start poollet, so that all hosts get the new one")
        return
    try:
        with_session(settings, "", work)
    except (Fatal, Transient) as error:
        if digest_in_cluster(options, name) not in ("", digest):
            raise Fatal(f"new disks still get the cluster's {name}: {error}") from None
        print(f"only this host has it, as the cluster was not told: {error}", file=sys.stderr)


def _names_of(entry: "Entry") -> str:
    return f"(of tenant {entry.tenant})" if entry.tenant else ",".join(entry.names)


def _cached(cache: "ImageCache", name: str) -> "tuple[ImageName, Image]":
    """A URL may be given as it is listed, without its query."""
    from iri.images import parse_image, shown

    names = cache.names()
    meant = [each for each in names if shown(each) == name]
    reference = parse_image(meant[0] if meant and name not in meant else name)
    image = cache.find(reference)
    if not image:
        hint = nearest(shown(name), map(shown, names))
        raise Fatal(f"this host has no image {shown(name)}{hint}")
    return reference, image


def _cache(settings: Settings) -> "ImageCache":
    from poollet.images.cache import ImageCache

    return ImageCache(settings.get(ImageOptions))


@contextlib.contextmanager
def _progress(name: str) -> Iterator[Callable[[str, int, int], None]]:
    from rich import console, progress

    terminal = console.Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description:9}"),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(*columns, console=terminal, disable=not terminal.is_terminal) as bars:

        def report(what: str, done: int, total: int) -> None:
            if what not in tasks:
                tasks[what] = bars.add_task(what)
            bars.update(tasks[what], completed=done, total=total or None)

        try:
            yield report
        except Transient as error:
            raise Fatal(f"image {name}: {error}") from None
