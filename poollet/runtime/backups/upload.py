"""Copies one snapshot to a target."""

import asyncio
import contextlib
import datetime
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import structlog

from iri.keys import MACHINE_NAME
from iri.snapshots import SnapshotStage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.base.files import PRIVATE, as_text, files_under, make_dir, remove_dir, write_file
from poollet.base.tasks import in_thread, to_its_end
from poollet.ceph.client import in_memory
from poollet.ceph.image import RbdImage, snapshot_name
from poollet.restic.repository import Listing
from poollet.runtime.backups.archive import MANIFEST, Archive, Chain, Manifest, finished
from poollet.runtime.backups.increments import add_ceph_layer, add_local_layers, chain_in
from poollet.runtime.devices.volumes.disk_folder import DiskFolder
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.layers import Layers
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot, SnapshotDisk
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots import sharing
from poollet.runtime.snapshots.disks import require_ceph_image

log = structlog.get_logger()


class _Previous(NamedTuple):
    id: str
    manifest: Manifest

    def chain_of(self, disk: SnapshotDisk) -> Chain | None:
        chain = self.manifest.chains.get(disk.name)
        return chain if chain and chain.source == (disk.folder or disk.ceph_image) else None


class Upload:
    """One attempt at that: the files, the disks in Ceph, and last the manifest."""

    def __init__(
        self,
        options: RuntimeOptions,
        archive: Archive,
        record: Record,
        snapshot: Snapshot,
        report: extension.Upload,
        uploader: str,
    ) -> None:
        self._uploader = uploader
        self._archive = archive
        self._record = record
        self._snapshot = snapshot
        self._report = report
        self._files = MachineFiles(options.state_dir, record.id)
        # The same each time, so that restic finds a parent by itself where we name none.
        self._copy = options.outgoing_dir / record.id
        self._held = options.outgoing_dir / f"{record.id}.held"
        self._chains: dict[str, Chain] = {}
        self._machine_name = record.labels.get(MACHINE_NAME, record.id)

    async def run(self, description: bytes, series: str, listing: Listing) -> None:
        in_ceph = [disk for disk in self._snapshot.disks if disk.ceph_image]
        images = [require_ceph_image(self._record, disk) for disk in in_ceph]
        previous = await self._previous(listing)
        files = await self._save_files(previous) or await self._save_files(None)
        ceph_disks = {}
        for disk, image in zip(in_ceph, images, strict=True):
            part = await self._save_ceph_layer(disk, image, previous) if previous else ""
            ceph_disks[disk.name] = part or await self._save_from_ceph(disk, image)
        manifest = Manifest(
            chains=self._chains,
            machine_id=self._record.id,
            machine_name=self._machine_name,
            macs=self._record.macs,
            smbios_uuid=self._record.smbios_uuid,
            files=files,
            ceph_disks=ceph_disks,
            bytes_total=self._report.bytes_total,
            description=msgspec.Raw(description),
        )
        await self._save_manifest(manifest, series)

    async def _previous(self, listing: Listing) -> _Previous | None:
        """The newest backup whose snapshot the VM still has, to tell what has changed since."""
        earlier = {
            each.id
            for each in self._record.snapshots.values()
            if each.stage is SnapshotStage.READY and each.taken_at < self._snapshot.taken_at
        }
        for each in reversed(finished(listing.stored)):
            if each.value("id") in earlier:
                with contextlib.suppress(Transient, msgspec.DecodeError):
                    return _Previous(each.value("id"), await self._archive.read(each))
                break
        return None

    async def _save_files(self, previous: _Previous | None) -> str:
        """Empty if restic has not built on the previous one."""
        async with self._own_folders():
            placeholders = await to_its_end(in_thread(self._share, previous))
            if previous and placeholders:
                return await self._save_increment("files", previous.manifest.files, placeholders)
            # A new link changes a file's ctime.
            return await self._save("files", "--ignore-ctime", ".", cwd=self._copy)

    def _share(self, previous: _Previous | None) -> list[str]:
        """Gives the paths of the placeholders."""
        sharing.share(self._files, self._snapshot, make_dir(self._copy, PRIVATE))
        for name, path in files_under(self._copy).items():
            if not name.startswith("disks/"):  # with a time of its own, it is always read
                write_file(path, path.read_bytes())
        placeholders = []
        for disk in (each for each in self._snapshot.disks if each.folder):
            folder = sharing.disk_in(self._copy, disk)
            if previous and (before := previous.chain_of(disk)):
                marks = DiskFolder(self._files.volumes / disk.folder).layers().marks
                held = self._held / disk.short_name
                if add_local_layers(folder, held, marks.get(previous.id, ""), before):
                    placeholders += [f"/disks/{disk.short_name}/{name}" for name in before.files]
            self._chains[disk.name] = chain_in(folder.path, disk.folder, folder.layers())
        sizes = [path.lstat().st_size for path in files_under(self._copy).values()]
        sizes += [disk.size for disk in self._snapshot.disks if disk.ceph_image]
        self._report.bytes_done, self._report.bytes_total = 0, sum(sizes)
        return placeholders

    async def _save_ceph_layer(
        self, disk: SnapshotDisk, image: RbdImage, previous: _Previous
    ) -> str:
        """Empty if the disk must be read whole."""
        if not (before := previous.chain_of(disk)):
            return ""
        async with self._own_folders():
            await in_thread(make_dir, self._copy, PRIVATE)
            try:
                layers = await add_ceph_layer(
                    self._copy, disk, image, previous.id, self._snapshot.id, before
                )
            except Transient as error:  # as for lack of space, which the whole disk does not need
                log.warning(f'volume "{disk.name}" is read whole: {error}')
                return ""
            if not layers:
                return ""
            chain = await in_thread(chain_in, self._copy, disk.ceph_image, layers)
            self._chains[disk.name] = chain
            self._report.bytes_total += sum(size for size, _ in chain.files.values()) - disk.size
            parent = previous.manifest.ceph_disks[disk.name]
            return await self._save_increment("disk", parent, [f"/{n}" for n in before.files])

    async def _save_increment(self, part: str, parent: str, placeholders: Sequence[str]) -> str:
        """Where the parent lacks data, restic reads a placeholder's zeros instead."""
        repository = self._archive.repository
        flags = f"--parent={parent}", "--ignore-inode"
        try:
            saved = await self._save(part, *flags, ".", cwd=self._copy)
            if await repository.are_unchanged(parent, saved, placeholders):
                return saved
        except Transient as error:
            if "archival" not in str(error):  # of a file, and not of the target
                raise
        log.warning("the backup before lacks data, so all is read again")
        return ""

    @contextlib.asynccontextmanager
    async def _own_folders(self) -> AsyncIterator[None]:
        def remove() -> None:
            remove_dir(self._copy)
            remove_dir(self._held)

        await to_its_end(in_thread(remove))
        try:
            yield
        finally:
            await to_its_end(in_thread(remove))

    async def _save_from_ceph(self, disk: SnapshotDisk, image: RbdImage) -> str:
        name = f"{disk.short_name}.raw"
        now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)  # it becomes the file's
        files = {name: (disk.size, int(now.timestamp()) * 10**9)}
        self._chains[disk.name] = Chain(disk.ceph_image, Layers(name, {name: ""}), files)
        async with _exported(image, snapshot_name(self._snapshot.id)) as source:
            flags = f"--stdin-filename={name}", f"--time={now:%Y-%m-%d %H:%M:%S}"
            return await self._save("disk", "--stdin", *flags, stdin=source)

    async def _save_manifest(self, manifest: Manifest, series: str) -> None:
        snapshot = self._snapshot
        taken_at = datetime.datetime.fromtimestamp(snapshot.taken_at / 1e6, datetime.UTC)
        tags = [f"needs={part}" for part in (manifest.files, *manifest.ceph_disks.values())]
        tags += [f"consistency={snapshot.consistency}", f"series={series}"]
        arguments = f"--tag={','.join(tags)}", f"--time={taken_at:%Y-%m-%d %H:%M:%S.%f}"
        with in_memory(msgspec.json.encode(manifest)) as source:  # it has the Machine's Secrets
            os.lseek(source, 0, os.SEEK_SET)
            name = f"--stdin-filename={MANIFEST}"
            await self._save("manifest", *arguments, "--stdin", name, stdin=source)

    async def _save(self, part: str, *arguments: str, **source: Path | int) -> str:
        before = self._report.bytes_done

        def progress(count: int) -> None:
            self._report.bytes_done = min(before + count, self._report.bytes_total)

        tags = [
            *self._archive.tags,
            f"machine={self._machine_name}",
            f"vm={self._record.id}",
            f"name={self._snapshot.name.rpartition('/')[2]}",
            f"id={self._snapshot.id}",
            f"part={part}",
            f"uploader={self._uploader}",
        ]
        return await self._archive.repository.save(
            f"--host={self._machine_name}",
            f"--tag={','.join(tags)}",
            *arguments,
            progress=progress,
            **source,
        )


@contextlib.asynccontextmanager
async def _exported(image: RbdImage, snapshot: str) -> AsyncIterator[int]:
    """A pipe with the image's bytes. Its reader can't tell if they are cut, so this raises."""
    source, sink = os.pipe()
    with os.fdopen(source, "rb"), image.client.command("rbd") as (words, key):
        with os.fdopen(sink, "wb"):
            export = "export", "--no-progress", f"{image.name}@{snapshot}", "-"
            process = await asyncio.create_subprocess_exec(
                *words, *export, stdout=sink, stderr=asyncio.subprocess.PIPE, pass_fds=[key]
            )
        try:
            yield source
            _, reported = await process.communicate()
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise Transient(
            f"{image}: {as_text(reported).rpartition('rbd: ')[2] or 'its export was cut'}"
        )
