"""Fetches a backup into a folder, which then looks like a shared snapshot."""

import asyncio
import contextlib
import fcntl
import functools
import os
import random
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from poollet.base.errors import Transient
from poollet.base.files import inside, make_dir, sync
from poollet.base.retries import keep_trying
from poollet.base.tasks import first_of, in_thread, start_thread, to_its_end
from poollet.images.converting.formats import has_data_file
from poollet.images.fetching.saving import CHUNK, save, within_reserve
from poollet.images.qemu_img import LONGEST_COPY, qemu_img, spelled_out
from poollet.restic.process import Locked
from poollet.runtime.backups.archive import Archive
from poollet.runtime.devices.volumes.disk_folder import Disk
from poollet.runtime.jobs import Job
from poollet.runtime.model.layers import Layers
from poollet.runtime.model.validation import MAX_DISK, require
from poollet.runtime.snapshots import sharing, snapshot_folder

_WITHOUT_PROGRESS = 120  # seconds


async def download(archive: Archive, backup_id: str, copy: Path, job: Job) -> None:
    """restic checks all that it reads against its hash. A Ceph disk becomes a raw one."""
    manifest = await archive.manifest(backup_id)
    job.bytes_total = manifest.bytes_total
    await _fetch(archive, manifest.files, "/", job, functools.partial(_unpack, copy, job))
    snapshot = await in_thread(snapshot_folder.load, copy)
    for disk in (each for each in snapshot.disks if each.ceph_image):
        folder = sharing.disk_in(copy, disk)
        raw, part = folder.path / Disk("raw").file, manifest.ceph_disks[disk.name]
        write = functools.partial(_write, raw, job)
        await _fetch(archive, part, f"/{disk.short_name}.raw", job, write)
        if (chain := manifest.chains.get(disk.name)) and len(chain.layers.parents) > 1:
            await _apply_layers(archive, part, chain.layers, raw, job)
        await to_its_end(in_thread(folder.describe, Disk("raw")))


async def _apply_layers(archive: Archive, part: str, layers: Layers, raw: Path, job: Job) -> None:
    require(layers.is_a_tree, "the layers of its disk are malformed")
    file = raw.with_name("changes.qcow2")
    for name in reversed(layers.chain()[:-1]):
        await _fetch(archive, part, f"/{name}", job, functools.partial(_write, file, job))
        require(not await in_thread(has_data_file, file), f"{name} keeps its data in another file")
        commit = qemu_img("commit", "-d", spelled_out([file, raw]), deadline=LONGEST_COPY)
        await within_reserve(raw.parent, commit)
        await in_thread(file.unlink)


async def _fetch(
    archive: Archive, part: str, path: str, job: Job, take: Callable[[IO[bytes]], None]
) -> None:
    """It waits for a prune to end. Once it has its lock, none can begin."""
    await keep_trying(
        lambda: _stream(archive, part, path, job, take), Locked, lambda _: random.uniform(1, 5)
    )


async def _stream(
    archive: Archive, part: str, path: str, job: Job, take: Callable[[IO[bytes]], None]
) -> None:
    async def watch_progress() -> None:
        before = -1
        while job.bytes_done > before:
            before = job.bytes_done
            await asyncio.sleep(_WITHOUT_PROGRESS)
        raise Transient("the target does not answer")

    def take_all() -> None:
        with open(source, "rb") as stream:
            take(stream)
            stream.read()  # the end of a tar

    source, sink = os.pipe()
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, CHUNK)  # so restic decrypts while we write
    taken = start_thread(take_all)
    try:
        await first_of(archive.repository.stream(part, path, sink), watch_progress())
    finally:
        os.close(sink)
        # restic's own failure explains a tar that ends early, and ours explains its broken pipe.
        with contextlib.suppress(tarfile.ReadError):
            await to_its_end(in_thread(taken.result))
    if taken.exception():
        raise Transient(f"its files are cut short: {taken.exception()}")


def _unpack(copy: Path, job: Job, stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                _write(inside(copy, member.name.lstrip("/")), job, content)


def _write(file: Path, job: Job, content: IO[bytes]) -> None:
    def chunks() -> Iterator[bytes]:
        while chunk := content.read(CHUNK):
            job.bytes_done += len(chunk)
            yield chunk

    make_dir(file.parent)
    file.touch(0o600)
    save(chunks(), file, size=0, largest=MAX_DISK)
    sync(file)
    sync(file.parent)
