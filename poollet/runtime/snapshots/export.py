"""Gives one disk of a snapshot as a file that other hypervisors read."""

from collections.abc import AsyncIterator
from pathlib import Path

from msgspec.structs import replace

from iri.service import Invalid, NoCapacity, as_refusal
from poollet.base.errors import Waiting
from poollet.base.files import draft_dir_in_thread, remove_dir
from poollet.base.retries import keep_trying
from poollet.base.tasks import in_thread, to_its_end
from poollet.ceph.image import snapshot_name
from poollet.images.export import FORMATS
from poollet.images.fetching.saving import CHUNK, within_reserve
from poollet.images.qemu_img import LONGEST_COPY, qemu_img
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.model.record import Record
from poollet.runtime.model.snapshot import Snapshot, SnapshotDisk
from poollet.runtime.model.validation import quoted, require
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.snapshots import sharing
from poollet.runtime.snapshots.disks import require_ceph_image

_exporting: set[str] = set()  # the VMs; each export takes the host's space


async def export(
    options: RuntimeOptions, record: Record, snapshot: Snapshot, volume: str, suffix: str
) -> AsyncIterator[bytes]:
    disk = next((each for each in snapshot.disks if each.name == volume), None)
    if not disk:
        raise Invalid(f"the snapshot has no volume {quoted(volume)}")
    require(suffix in FORMATS, f"a file must end in one of {', '.join(FORMATS)}")
    if record.id in _exporting:
        raise NoCapacity("another export of this Machine is under way")
    _exporting.add(record.id)
    try:
        async with draft_dir_in_thread(options.outgoing_dir) as draft:
            file = draft / f"export{suffix}"
            with as_refusal():
                await within_reserve(draft, _convert(options, record, snapshot, disk, file))
            with await in_thread(lambda: file.open("rb")) as content:
                while chunk := await in_thread(content.read, CHUNK):
                    yield chunk
    finally:
        _exporting.remove(record.id)


async def _convert(
    options: RuntimeOptions, record: Record, snapshot: Snapshot, disk: SnapshotDisk, file: Path
) -> None:
    output_format = FORMATS[file.suffix]
    if disk.ceph_image:
        image = require_ceph_image(record, disk)
        await image.copy_to(file, output_format, snapshot_name(snapshot.id))
        return
    files = MachineFiles(options.state_dir, record.id)
    shared = file.with_name("shared")

    def share() -> None:
        remove_dir(shared)
        sharing.share(files, replace(snapshot, disks=(disk,)), shared)

    await keep_trying(lambda: to_its_end(in_thread(share)), Waiting, backoff_after=lambda _: 0.5)
    source = await in_thread(sharing.disk_in(shared, disk).spelled_out)
    await qemu_img("convert", "-O", *output_format, source, file, deadline=LONGEST_COPY)
