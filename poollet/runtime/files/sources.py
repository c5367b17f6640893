"""Brings a snapshot's or a backup's disks to hand, for reading."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from iri.service import Invalid
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Waiting
from poollet.base.files import make_dir, remove_dir
from poollet.base.retries import keep_trying
from poollet.base.tasks import in_thread, to_its_end
from poollet.ceph.image import RbdImage
from poollet.runtime.backups.calls import BackupCalls
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.jobs import Job
from poollet.runtime.model.snapshot import Snapshot
from poollet.runtime.model.validation import quoted
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots import sharing, snapshot_folder
from poollet.runtime.snapshots.disks import require_ceph_image
from poollet.runtime.state.store import Store


class Source(NamedTuple):
    """Its other disks are in the folder that it was gathered in."""

    snapshot: Snapshot
    in_ceph: dict[str, RbdImage]  # by a volume's name


class Sources:
    """Shares a snapshot's files, or downloads a backup's."""

    def __init__(self, options: RuntimeOptions, store: Store, backups: BackupCalls) -> None:
        self._options = options
        self._store = store
        self._backups = backups

    def namespace_of(self, ref: extension.Stored) -> str:
        """Raises if it is a snapshot that is not here."""
        if ref.HasField("target"):
            return ref.namespace
        record = self._store.get(ref.machine_id)
        record.ready_snapshot(ref.snapshot_id)
        return record.namespace

    async def gather(self, ref: extension.Stored, copy: Path, volume: str = "") -> Source:
        """With a volume's name, only that disk counts."""
        if ref.HasField("target"):
            return Source(_only(await self._download(ref, copy), volume), {})
        record = self._store.get(ref.machine_id)
        snapshot = _only(record.ready_snapshot(ref.snapshot_id), volume)

        def share() -> None:
            remove_dir(copy)
            sharing.share(MachineFiles(self._options.state_dir, record.id), snapshot, copy)

        await keep_trying(
            lambda: to_its_end(in_thread(share)), Waiting, backoff_after=lambda _: 0.5
        )
        in_ceph = (disk for disk in snapshot.disks if disk.ceph_image)
        return Source(snapshot, {disk.name: require_ceph_image(record, disk) for disk in in_ceph})

    async def _download(self, ref: extension.Stored, copy: Path) -> Snapshot:
        from poollet.runtime.backups.download import download

        with self._backups.archive(ref.target, ref.namespace) as archive:
            await in_thread(make_dir, copy)
            await download(archive, ref.snapshot_id, copy, Job("download", ref.snapshot_id))
        snapshot = await in_thread(snapshot_folder.load, copy)
        for disk in snapshot.disks:  # any host that has the target's password may have made it
            await in_thread(sharing.disk_in(copy, disk).check_self_contained)
        return snapshot


def _only(snapshot: Snapshot, volume: str) -> Snapshot:
    disks = tuple(each for each in snapshot.disks if volume in ("", each.name))
    if not disks:
        raise Invalid(f"it has no volume {quoted(volume)}" if volume else "it has no disk")
    return replace(snapshot, disks=disks)
