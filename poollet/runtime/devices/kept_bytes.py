"""Measures what tenants have on the host beside their disks, and deletes their unused images."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from iri.images import ImageName, parse_image
from poollet.base.tasks import in_thread
from poollet.base.work_queue import WorkQueue
from poollet.images.cache import ImageCache
from poollet.runtime.devices.volumes.disk_folder import detached_folders
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.tenants.tenants import Tenants

_MEASURE_EVERY = 3.0  # seconds


class KeptBytes:
    """By tenant, the size of its own images and of its detached disks, for its quota."""

    def __init__(
        self,
        options: RuntimeOptions,
        tenants: Tenants,
        records: Callable[[], Iterable[Record]],
        changed: Callable[[], None],
    ) -> None:
        self.by_tenant: dict[str, int] = {}
        self.queue = WorkQueue("kept-bytes", self._reconcile)
        self._options = options
        self._tenants = tenants
        self._records = records
        self._changed = changed
        tenants.listeners.append(lambda _: self.queue.enqueue("all"))
        self.queue.enqueue("all")

    async def _reconcile(self, _: str) -> float | None:
        records = [each for each in self._records() if each.namespace in self._tenants.by_name]
        measured = await in_thread(self._measure, records)
        if measured != self.by_tenant:
            self.by_tenant = measured
            self._changed()
        return _MEASURE_EVERY if self._tenants.by_name or measured else None

    def _measure(self, records: Sequence[Record]) -> dict[str, int]:
        sizes = Counter[str]()
        for tenant in ImageCache(self._options).tenants():
            own = (each for each in records if each.namespace == tenant)
            wanted = {name for record in own for name in _images_of(record)}
            sizes[tenant] += ImageCache(self._options, tenant).drop_unused(besides=wanted)
        for record in records:
            sizes[record.namespace] += self._detached_bytes(record)
        return dict(+sizes)

    def _detached_bytes(self, record: Record) -> int:
        """A disk that a snapshot holds is counted with that."""
        in_snapshots = {disk.folder for each in record.snapshots.values() for disk in each.disks}
        size = 0
        for folder in detached_folders(MachineFiles(self._options.state_dir, record.id)):
            if folder.path.name not in in_snapshots:
                with contextlib.suppress(FileNotFoundError):  # it has just expired
                    size += sum(map(folder.bytes_used, folder.own_files()))
        return size


def _images_of(record: Record) -> Iterator[ImageName]:
    for device in (*record.wanted, *record.all_cdroms):
        if device.kind != "nic" and (name := device.volume.local_disk.image.image):
            yield parse_image(name)
