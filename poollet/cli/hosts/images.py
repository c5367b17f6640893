"""poollet image"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal, Transient
from poollet.base.text import nearest
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table, size
from poollet.cli.settings import Settings, takes
from poollet.images.options import ImageOptions

if TYPE_CHECKING:
    from iri.images import ImageName
    from poollet.images.cache import Entry, Image, ImageCache

app = typer.Typer(help="The host's image cache.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="As a Machine's localDisk.image names it.")]


@app.command("list")
@takes(ImageOptions)
def list_images(settings: Settings, output: Output = Format.table) -> None:
    """List the cached images, and how many disks rest on each."""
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
@takes(ImageOptions)
def import_image(
    settings: Settings,
    name: Name,
    disk: Annotated[
        Path | None, typer.Argument(help="A disk in a usual format, or an ISO.")
    ] = None,
    kernel: Annotated[Path | None, typer.Option(help="A kernel to boot directly.")] = None,
    initramfs: Annotated[Path | None, typer.Option(help="The kernel's initramfs.")] = None,
    command_line: Annotated[str, typer.Option(help="The kernel's command line.")] = "",
) -> None:
    """Add an image from files: a disk, a kernel with its initramfs, or both."""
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
    with _progress(name) as progress:
        image = _cache(settings).add(reference, files, command_line, progress)
    print(f"{reference} is {image.digest}")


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
@takes(ImageOptions)
def remove_image(settings: Settings, name: Name, yes: Yes = False) -> None:
    """Remove an image. Disks that rest on it keep working, and keep its space until they go."""
    from iri.images import is_imported, shown

    cache = _cache(settings)
    reference, image = _cached(cache, name)
    if is_imported(reference):
        confirm(f"Remove {reference}, which was imported and can't be pulled again?", yes=yes)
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
