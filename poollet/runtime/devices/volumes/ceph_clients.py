"""How a Ceph image is reached, and who has it open, so that a fenced host can be blocklisted.

Ceph forgets a silent client after 30 s, though it may wake and write. So each host notes its
client in the image's own metadata.
"""

import asyncio
import re
import shutil
import time
from collections.abc import Mapping

import structlog

from iri.keys import MACHINE_UID, TAKES_OVER
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Transient, describe
from poollet.base.tasks import in_thread
from poollet.ceph.client import WORD, Client
from poollet.ceph.image import CLIENTS_NOTE, RbdImage
from poollet.runtime.devices.driver import TakenOver
from poollet.runtime.jobs import Jobs
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import quoted, require

_IMAGE = re.compile(rf"{WORD}/{WORD}", re.ASCII)


log = structlog.get_logger()

_A_YEAR = 365 * 86400
_TAKEOVER_NOTE = "poollet.taken-over"  # the Machine's UID, and when its host was last fenced


def image_behind(connection: iri.VolumeConnection) -> RbdImage:
    name = connection.attributes.get("image", "")
    require(_IMAGE.fullmatch(name), f"its attribute image is {quoted(name)}, not POOL/NAME")
    client = Client.of(connection.attributes.get("monitors", ""), connection.secret_data)
    return RbdImage(client, name, connection.encryption_data.get("encryptionKey"))


def missing_keys(connection: iri.VolumeConnection) -> str:
    image = image_behind(connection)
    if connection.secret_data and not (image.client.user and image.client.key):
        return "its Secret needs both userID and userKey"
    if connection.encryption_data and not image.passphrase:
        return "its encryption Secret has no encryptionKey"
    return ""


class CephClients:
    """Notes this host's clients, and blocklists those of a fenced one."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._turn = asyncio.Lock()

    def note_soon(self, image: RbdImage) -> None:
        """In the background, since no guest should wait for it."""
        self._jobs.start("note", f"{image.name} {time.monotonic()}", lambda _: self._note(image))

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

    async def note_takeover(self, image: RbdImage, record: Record) -> None:
        await image.set_note(_TAKEOVER_NOTE, _takeover_of(record))

    async def require_not_taken_over(self, image: RbdImage, record: Record) -> None:
        """A restore of etcd can give a Machine back to a fenced host, while it runs on another."""
        if not await in_thread(shutil.which, "rbd"):
            return
        if not is_taken_over(await image.notes(), record):
            return
        if record.open_restore:
            raise TakenOver("its host was fenced")
        if await image.watchers():
            raise Transient(
                f"{image} is in use by the VM that took over when this host was fenced: "
                "`poollet orphan delete` that one on its host, which keeps the data"
            )
        await self.note_takeover(image, record)

    async def _note(self, image: RbdImage) -> None:
        if not await in_thread(shutil.which, "rbd"):
            return
        try:
            async with self._turn:
                clients = " ".join(await image.watchers())
                await image.set_note(CLIENTS_NOTE, clients)
        except Transient as error:
            log.warning("its Ceph client can't be noted for a fence", cause=describe(error))


def is_taken_over(notes: Mapping[str, str], record: Record) -> bool:
    """Whether an image's notes say that another host has taken this VM's Machine since."""
    noted = notes.get(_TAKEOVER_NOTE, "")
    is_this_machines = noted.partition(" ")[0] == record.labels.get(MACHINE_UID)
    return is_this_machines and noted != _takeover_of(record)


def _takeover_of(record: Record) -> str:
    return f"{record.labels.get(MACHINE_UID, '')} {record.annotations.get(TAKES_OVER, '')}"
