"""Who has a Ceph image open, so that a fenced host's QEMU can be blocklisted.

Ceph forgets a silent client after 30 s, though it may wake and write. So each host notes its
client in the image's own metadata.
"""

import asyncio
import shutil

import structlog

from poollet.base.errors import Transient, describe
from poollet.base.tasks import in_thread
from poollet.ceph.image import CLIENTS_NOTE, RbdImage

log = structlog.get_logger()

_A_YEAR = 365 * 86400


class CephClients:
    def __init__(self) -> None:
        self._noting: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    def note_soon(self, image: RbdImage) -> None:
        """In the background, since no guest should wait for it."""
        task = asyncio.create_task(self._note(image))
        self._noting.add(task)
        task.add_done_callback(self._noting.discard)

    async def blocklist(self, image: RbdImage) -> None:
        """All clients that have the image open, or were last noted to."""
        try:
            noted = (await image.notes()).get(CLIENTS_NOTE, "").split()
            for client in sorted({*noted, *await image.watchers()}):
                await image.client.run(
                    "ceph", "osd", "blocklist", "add", "--", client, str(_A_YEAR)
                )
                log.info("blocklisted a client of the fenced host", client=client)
        except Transient as error:
            raise Transient(
                f"the fenced host's clients of {image} can't be blocklisted, "
                f"which takes ceph-common and a key with the profile rbd: {error}"
            ) from None

    async def _note(self, image: RbdImage) -> None:
        if not await in_thread(shutil.which, "rbd"):
            return
        try:
            async with self._turn:
                clients = " ".join(await image.watchers())
                await image.set_note(CLIENTS_NOTE, clients)
        except Transient as error:
            log.warning("its Ceph client can't be noted for a fence", cause=describe(error))
