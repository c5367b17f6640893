"""Keeps the trash: its entries, their time, and the space that guests need more."""

import asyncio
import contextlib
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator

import msgspec
import structlog

from iri.keys import MACHINE_NAMESPACE, TRASH_PURGED, machine_name
from iri.service import NotFound, Refused
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient, describe
from poollet.base.files import make_dir, write_file
from poollet.base.tasks import in_thread
from poollet.base.work_queue import WorkQueue
from poollet.images.fetching.saving import RESERVE
from poollet.runtime.host.layout import MANIFEST, MachineFiles, trash_dir
from poollet.runtime.model.ownership import is_orphaned
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store
from poollet.runtime.trash import folders
from poollet.runtime.trash.folders import Entry

log = structlog.get_logger()

# Guests must not fill what is left between two looks. A small file system keeps a twentieth.
_FREE_FOR_GUESTS = 8 << 30
# In seconds.
_LOOK_EVERY = 2.0
_AFTER_A_START = 3600.0  # nothing expires so soon, since the clock may be wrong


class Trash:
    """The deleted VMs of this host."""

    def __init__(self, options: RuntimeOptions, store: Store, feed: Feed) -> None:
        self._options = options
        self._state_dir = options.state_dir
        self._store = store
        self._feed = feed
        self._entries: dict[str, Entry] = {}  # by folder
        self._due: dict[str, float] = {}  # by the monotonic clock
        self._changing = asyncio.Lock()
        self.queue = WorkQueue("trash", self._expire)

    async def recover(self) -> None:
        await in_thread(folders.finish_purges, self._state_dir)
        await self._read_new_entries()

    async def put(self, record: Record, files: MachineFiles) -> None:
        await in_thread(folders.put, record, files)
        await self._read_new_entries()

    async def take_back(self, record: Record, files: MachineFiles) -> None:
        await in_thread(folders.take_back, record, files, self._options.libvirt_tpm_dir)
        self._forget(record.undeletes)

    @property
    def entries(self) -> list[Entry]:
        """With the oldest first, and without those that are on their way back."""
        taken = {each.undeletes for each in self._store.records.values()} if self._entries else ()
        left = (each for each in self._entries.values() if each.folder not in taken)
        return sorted(left, key=lambda each: (each.deleted_at, each.folder))

    def listing(self) -> list[extension.TrashEntry]:
        return [
            extension.TrashEntry(
                id=each.id,
                labels=each.labels,
                deleted_at=each.deleted_at,
                expires_at=int(time.time() + self._due[each.folder] - time.monotonic()),
                bytes_used=each.bytes_used,
                snapshots=each.snapshots,
            )
            for each in self.entries
        ]

    def bytes_by_namespace(self) -> Counter[str]:
        used: Counter[str] = Counter()
        for each in self.entries:
            used[each.labels.get(MACHINE_NAMESPACE, "")] += each.bytes_used
        return used

    @contextlib.asynccontextmanager
    async def holding(self, entry_id: str) -> AsyncIterator[tuple[Entry, Record]]:
        """Gives the entry and its VM's record. Meanwhile nothing is purged."""
        async with self._changing:
            entry = self._find(entry_id)
            try:
                record = await in_thread(folders.record_of, self._state_dir, entry)
            except (OSError, msgspec.DecodeError) as error:
                raise Refused(f"its record in the trash can't be read: {describe(error)}") from None
            yield entry, record

    async def require_own_disks(self, entry: Entry, record: Record) -> None:
        files = MachineFiles(self._state_dir, record.id)
        for file in await in_thread(folders.foreign_files_of, self._state_dir, entry, files):
            raise Refused(
                files.hide_state_dir(
                    f"a disk of it was changed to {file} outside of poollet: "
                    "the host's operator must merge that by `qemu-img commit`, and remove it"
                )
            )

    async def purge(self, entry_id: str) -> None:
        await self._purge(self._find(entry_id))

    async def set_manifest(self, record: Record, manifest: bytes) -> None:
        if (
            record.deleted_at
            or record.undeletes
            or (record.migration and not is_orphaned(record.ownership))
        ):
            raise Refused("its files are on their way")
        file = MachineFiles(self._state_dir, record.id).folder / MANIFEST

        def write() -> None:
            if not file.exists() or file.read_bytes() != manifest:
                make_dir(file.parent)
                write_file(file, manifest)

        try:
            await in_thread(write)
        except OSError as error:
            raise Refused(f"its manifest can't be written: {error.strerror}") from None

    async def manifest_of(self, machine_or_entry_id: str) -> extension.Manifest:
        if record := self._store.records.get(machine_or_entry_id):
            file = MachineFiles(self._state_dir, record.id).folder / MANIFEST
        else:
            async with self.holding(machine_or_entry_id) as (entry, record):
                file = trash_dir(self._state_dir) / entry.folder / MANIFEST
        manifest = await in_thread(lambda: file.read_bytes() if file.exists() else b"")
        return extension.Manifest(manifest=manifest, ignition_data=record.ignition)

    def _find(self, entry_id: str) -> Entry:
        for each in reversed(self.entries):
            if each.id == entry_id:
                return each
        raise NotFound("the host's trash does not have it")

    async def _read_new_entries(self) -> None:
        retention = self._options.trash_retention
        async with self._changing:
            for entry in await in_thread(
                folders.entries_besides, self._state_dir, list(self._entries)
            ):
                left = min(retention, entry.deleted_at + retention - time.time())
                self._entries[entry.folder] = entry
                self._due[entry.folder] = time.monotonic() + max(
                    left, min(retention, _AFTER_A_START)
                )
        self.queue.enqueue("")
        self._feed.capacity_changed()

    async def _expire(self, _: str) -> float | None:
        for entry in self.entries:
            if self._due.get(entry.folder, 0) <= time.monotonic():
                await self._purge(entry)
        for entry in self.entries:
            usage = await in_thread(shutil.disk_usage, trash_dir(self._state_dir))
            if usage.free >= max(2 * RESERVE, min(_FREE_FOR_GUESTS, usage.total // 20)):
                break
            await self._purge(entry)
            name = machine_name(entry.labels) or entry.id
            message = f"the host runs short of space, so {name} was purged from the trash early"
            self._feed.host_event(TRASH_PURGED, message)
        return _LOOK_EVERY if self._entries else None

    async def _purge(self, entry: Entry) -> None:
        record = None
        async with self._changing:
            if entry not in self.entries:
                return
            if entry.snapshots:
                with contextlib.suppress(OSError, msgspec.DecodeError):
                    record = await in_thread(folders.record_of, self._state_dir, entry)
            await in_thread(folders.purge, self._state_dir, entry)
            self._forget(entry.folder)
        log.info("purged from the trash", machine=machine_name(entry.labels))
        for other in self._store.records.values():
            if other.has_layers:  # it may have shared some with this one
                self._store.on_change(other.id)
        if record and not (record.migration or is_orphaned(record.ownership)):
            await _remove_snapshots_from_ceph(record)

    def _forget(self, folder: str) -> None:
        self._entries.pop(folder, None)
        self._due.pop(folder, None)
        self._feed.capacity_changed()


async def _remove_snapshots_from_ceph(record: Record) -> None:
    """For Volumes that have outlived the VM. One that went with it takes them along."""
    from poollet.ceph.image import snapshot_name
    from poollet.runtime.snapshots.disks import ceph_images_of

    for image in ceph_images_of(record).values():
        try:
            for snapshot_id in record.snapshots:
                await image.remove_snapshot(snapshot_name(snapshot_id))
        except Transient as error:
            log.info(f"its snapshots are left to their image: {describe(error)}")
