"""Fills a folder with an image's disk, kernel and initramfs."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from poollet.images.container_disk import extract_disk
from poollet.images.conversion import convert
from poollet.images.formats import DISK, INITRAMFS, KERNEL, inspect
from poollet.images.registry import Descriptor, Manifest, Repository, decode
from poollet.images.saving import Progress, save

_IRONCORE = "application/vnd.ironcore.image."
_LAYERS = {
    DISK: ("rootfs", "rootfs.v1alpha1.rootfs", "squashfs"),
    KERNEL: ("kernel", "vmlinuz.v1alpha1.vmlinuz"),
    INITRAMFS: ("initramfs", "initramfs.v1alpha1.initramfs"),
}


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
