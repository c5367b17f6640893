"""Fills a folder with an image's disk, kernel and initramfs."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from poollet.images.cancellation import Cancellation
from poollet.images.converting.archives import DAMAGE, files_in
from poollet.images.converting.conversion import convert, decompressed
from poollet.images.converting.formats import (
    DISK,
    INITRAMFS,
    KERNEL,
    BadImage,
    inspect,
    wrapping_of,
)
from poollet.images.fetching.registry import Descriptor, Manifest, Repository, decode
from poollet.images.fetching.saving import CHUNK, Progress, save

_IRONCORE = "application/vnd.ironcore.image."
_LAYERS = {
    DISK: ("rootfs", "rootfs.v1alpha1.rootfs", "squashfs"),
    KERNEL: ("kernel", "vmlinuz.v1alpha1.vmlinuz"),
    INITRAMFS: ("initramfs", "initramfs.v1alpha1.initramfs"),
}
_WHITEOUT = ".wh."  # before a name: a later layer has deleted that file
_OPAQUE = ".wh..wh..opq"  # a later layer has replaced the whole folder


class _Config(msgspec.Struct, rename="camel"):
    command_line: str = ""


def download(repository: Repository, manifest: Manifest, into: Path, progress: Progress) -> str:
    """Gives the kernel's command line."""

    def chunks(name: str, layer: Descriptor) -> Iterator[bytes]:
        done = 0
        for chunk in repository.blob(layer):
            done += len(chunk)
            progress(name, done, layer.size)
            yield chunk

    def fetch(name: str) -> bool:
        by_type = {layer.media_type: layer for layer in manifest.layers}
        for suffix in _LAYERS[name]:
            if layer := by_type.get(_IRONCORE + suffix):
                save(chunks(name, layer), into / name, layer.size)
                return True
        return False

    if not any(layer.media_type.startswith(_IRONCORE) for layer in manifest.layers):
        layers = (chunks(DISK, layer) for layer in reversed(manifest.layers))
        extract_disk(layers, into / DISK, repository.cancellation)
        convert(into / DISK, progress, repository.cancellation)
        return ""
    if fetch(DISK):
        convert(into / DISK, progress, repository.cancellation)
        if inspect(into / DISK).partitioned:
            return ""
    if not fetch(KERNEL):
        return ""
    fetch(INITRAMFS)
    if not manifest.config:
        return ""
    return decode(repository.document(manifest.config), _Config).command_line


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
