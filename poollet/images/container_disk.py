"""Takes the disk from a containerDisk's layers."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from poollet.images.archives import DAMAGE, files_in
from poollet.images.cancellation import Cancellation
from poollet.images.conversion import decompressed
from poollet.images.formats import BadImage, wrapping_of
from poollet.images.saving import CHUNK, save

_WHITEOUT = ".wh."  # before a name: a later layer has deleted that file
_OPAQUE = ".wh..wh..opq"  # a later layer has replaced the whole folder


def extract_disk(layers: Iterable[Iterator[bytes]], path: Path, cancellation: Cancellation) -> None:
    """`layers` come newest first. No name in an archive becomes a path."""
    disk = ""
    hidden: set[str] = set()
    for layer in layers:
        chunks = _without_zstd(layer, path.with_name("layer"), cancellation)
        in_this_layer = set[str]()
        try:
            for place, _, content in files_in(chunks, cancellation):
                if str(place.parent) != "/disk":
                    continue
                name = place.name[:255]
                in_this_layer.add(name.removeprefix(_WHITEOUT) if name != _OPAQUE else name)
                if name.startswith(".") or name in hidden:
                    continue
                if disk:
                    raise BadImage(f"its /disk holds {disk!r} and {name!r}: keep only the disk")
                save(iter(lambda: content.read(CHUNK), b""), path, size=0)  # noqa: B023
                disk = name
        except DAMAGE as error:
            raise BadImage(f"a layer is no tar or tar.gz archive ({error})") from None
        for _ in chunks:  # the digest is checked at the end
            pass
        hidden |= in_this_layer
        if _OPAQUE in hidden:
            break
    if not disk:
        raise BadImage("it is neither an IronCore image nor a containerDisk with a file in /disk")


def _without_zstd(
    chunks: Iterator[bytes], scratch: Path, cancellation: Cancellation
) -> Iterator[bytes]:
    """Python unpacks the other kinds of layer by itself."""
    first = next(chunks, b"")
    whole = itertools.chain([first], chunks)
    if wrapping_of(first) != "zstd":
        yield from whole
        return
    save(whole, scratch, size=0)
    yield from decompressed("zstd", scratch, cancellation.check)
    scratch.unlink()
