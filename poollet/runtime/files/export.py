"""Gives one disk of a snapshot or a backup as a file that other hypervisors read."""

from collections.abc import AsyncIterator
from pathlib import Path

from iri.service import NoCapacity, as_refusal
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.files import draft_dir_in_thread
from poollet.base.tasks import in_thread
from poollet.ceph.image import snapshot_name
from poollet.images.export import FORMATS
from poollet.images.fetching.saving import CHUNK, within_reserve
from poollet.images.qemu_img import LONGEST_COPY, qemu_img
from poollet.runtime.files.sources import Sources
from poollet.runtime.model.validation import require
from poollet.runtime.snapshots import sharing

_exporting: set[str] = set()  # VMs, and namespaces with backups; each export takes the host's space


async def export(
    sources: Sources, folder: Path, ref: extension.Stored, volume: str, suffix: str
) -> AsyncIterator[bytes]:
    require(suffix in FORMATS, f"a file must end in one of {', '.join(FORMATS)}")
    require(volume, "name a volume")
    if (owner := ref.machine_id or ref.namespace) in _exporting:
        raise NoCapacity("another export is under way: try again later")
    _exporting.add(owner)
    try:
        async with draft_dir_in_thread(folder) as draft:
            file = draft / f"export{suffix}"
            with as_refusal():
                await within_reserve(draft, _convert(sources, ref, volume, file))
            with await in_thread(lambda: file.open("rb")) as content:
                while chunk := await in_thread(content.read, CHUNK):
                    yield chunk
    finally:
        _exporting.remove(owner)


async def _convert(sources: Sources, ref: extension.Stored, volume: str, file: Path) -> None:
    output_format = FORMATS[file.suffix]
    snapshot, in_ceph = await sources.gather(ref, copy := file.with_name("copy"), volume)
    if image := in_ceph.get(volume):
        await image.copy_to(file, output_format, snapshot_name(snapshot.id))
        return
    source = await in_thread(sharing.disk_in(copy, snapshot.disks[0]).spelled_out)
    await qemu_img("convert", "-O", *output_format, source, file, deadline=LONGEST_COPY)
