"""Copies one snapshot to a target."""

import asyncio
import contextlib
import datetime
import os
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from iri.keys import MACHINE_NAME
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient
from poollet.base.files import PRIVATE, as_text, files_under, make_dir, remove_dir
from poollet.base.tasks import in_thread, to_its_end
from poollet.ceph.client import in_memory
from poollet.ceph.image import RbdImage, snapshot_name
from poollet.images.qemu_img import format_of
from poollet.runtime.backups.archive import MANIFEST, Archive, Manifest
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot, SnapshotDisk
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots import sharing
from poollet.runtime.snapshots.disks import require_ceph_image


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
        # The same each time, so that restic reads only the layers that are new.
        self._copy = options.outgoing_dir / record.id
        self._machine_name = record.labels.get(MACHINE_NAME, record.id)

    async def run(self, description: bytes, series: str) -> None:
        in_ceph = [disk for disk in self._snapshot.disks if disk.ceph_image]
        images = [require_ceph_image(self._record, disk) for disk in in_ceph]
        try:
            file_bytes = await to_its_end(in_thread(self._share))
            self._report.bytes_done = 0
            self._report.bytes_total = file_bytes + sum(disk.size for disk in in_ceph)
            # A new link changes a file's ctime.
            files = await self._save("files", "--ignore-ctime", ".", cwd=self._copy)
        finally:
            await to_its_end(in_thread(remove_dir, self._copy))
        ceph_disks = {}
        for disk, image in zip(in_ceph, images, strict=True):
            ceph_disks[disk.name] = await self._save_from_ceph(disk, image)
        manifest = Manifest(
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

    def _share(self) -> int:
        """Gives the size of all files."""
        remove_dir(self._copy)
        sharing.share(self._files, self._snapshot, make_dir(self._copy, PRIVATE))
        size = sum(path.stat().st_size for path in files_under(self._copy).values())
        for disk in self._snapshot.disks:
            if disk.folder:  # for whoever gets it out by hand
                folder = sharing.disk_in(self._copy, disk)
                top = Path(folder.layers().top)
                (folder.path / f"top.{format_of(top)}").symlink_to(top)
        return size

    async def _save_from_ceph(self, disk: SnapshotDisk, image: RbdImage) -> str:
        async with _exported(image, snapshot_name(self._snapshot.id)) as source:
            name = f"--stdin-filename={disk.short_name}.raw"
            return await self._save("disk", "--stdin", name, stdin=source)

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
