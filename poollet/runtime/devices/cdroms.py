"""The discs in CD-ROM drives. Each is a link to a cached image, as a disk's base is."""

import hashlib
import os
from pathlib import Path

from iri.images import shown
from poollet.base.errors import Lasting
from poollet.base.files import make_dir
from poollet.base.tasks import in_thread
from poollet.runtime.devices.driver import Driver
from poollet.runtime.devices.pulls import Pulls
from poollet.runtime.domain.markup import tag
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.jobs import Waiter
from poollet.runtime.model.device import Device
from poollet.runtime.model.prepared_device import PreparedDevice
from poollet.runtime.model.record import Record
from poollet.runtime.options import RuntimeOptions


class CdRoms(Driver):
    """The driver of CD-ROM drives."""

    def __init__(self, options: RuntimeOptions, pulls: Pulls) -> None:
        self._options = options
        self._pulls = pulls

    async def prepare(self, record: Record, device: Device) -> PreparedDevice:
        disc = await self._disc(record, device) if _image_in(device) else None
        await in_thread(self._remove_other_discs, record)
        xml = tag(
            "disk",
            tag("driver", name="qemu", type="raw"),
            tag("source", file=disc) if disc else None,
            tag("readonly"),
            type="file",
            device="cdrom",
        )
        return PreparedDevice(xml)

    async def release(self, record: Record, device: Device) -> None:
        """The drive no longer waits for this image."""
        if name := _image_in(device):
            self._pulls.leave(name, Waiter(record.id, device.alias), record.namespace)

    async def _disc(self, record: Record, device: Device) -> Path:
        name = _image_in(device)
        link = self._link_to(record, name)
        if await in_thread(link.exists):
            return link
        image = await self._pulls.image(name, Waiter(record.id, device.alias), record.namespace)
        if image.format != "raw":
            raise Lasting(f"image {shown(name)} is no ISO")
        await in_thread(make_dir, link.parent)
        await in_thread(os.link, self._pulls.cache.folder(image.digest) / image.disk_file, link)
        return link

    def _link_to(self, record: Record, image: str) -> Path:
        digest = hashlib.sha256(image.encode()).hexdigest()[:16]
        return MachineFiles(self._options.state_dir, record.id).media / f"{digest}.raw"

    def _remove_other_discs(self, record: Record) -> None:
        """A guest that still has one keeps it open."""
        wanted = {self._link_to(record, image) for image in record.media.values()}
        for link in MachineFiles(self._options.state_dir, record.id).media.glob("*.raw"):
            if link not in wanted:
                link.unlink()


def _image_in(cdrom: Device) -> str:
    return cdrom.volume.local_disk.image.image
