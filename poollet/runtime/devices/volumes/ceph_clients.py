"""Who has a Ceph image open, so that a fenced host's QEMU can be blocklisted.

Ceph forgets a silent client after 30 s, though it may wake and write. So each host notes its
client in the image's own metadata.
"""

import asyncio
import json
import os
import shutil

import structlog

from poollet.base.errors import Transient, describe
from poollet.base.options import Endpoint
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread
from poollet.runtime.devices.volumes.ceph_access import Access, in_memory

log = structlog.get_logger()

_NOTE = "poollet.clients"
_DEADLINE = 30
_A_YEAR = 365 * 86400


class CephClients:
    def __init__(self) -> None:
        self._noting: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    def note_soon(self, access: Access) -> None:
        """In the background, since no guest should wait for it."""
        task = asyncio.create_task(self._note(access))
        self._noting.add(task)
        task.add_done_callback(self._noting.discard)

    async def blocklist(self, access: Access) -> None:
        """All clients that have the image open, or were last noted to."""
        try:
            listed = await _run("rbd", access, "image-meta", "list", "--format=json", access.image)
            noted = json.loads(listed or "{}").get(_NOTE, "").split()
            for client in sorted({*noted, *await _watchers(access)}):
                await _run("ceph", access, "osd", "blocklist", "add", "--", client, str(_A_YEAR))
                log.info("blocklisted a client of the fenced host", client=client)
        except Transient as error:
            raise Transient(
                f"the fenced host's clients of Ceph image {access.image} can't be blocklisted, "
                f"which takes ceph-common and a key with the profile rbd: {error}"
            ) from None

    async def _note(self, access: Access) -> None:
        if not await in_thread(shutil.which, "rbd"):
            return
        try:
            async with self._turn:
                clients = " ".join(await _watchers(access))
                await _run("rbd", access, "image-meta", "set", access.image, _NOTE, clients)
        except Transient as error:
            log.warning("its Ceph client can't be noted for a fence", cause=describe(error))


async def _watchers(access: Access) -> list[str]:
    status = json.loads(await _run("rbd", access, "status", "--format=json", access.image))
    return [each["address"] for each in status["watchers"]]


async def _run(program: str, access: Access, *arguments: str) -> bytes:
    monitors = ",".join(str(Endpoint(host, int(port))) for host, port in access.monitors)
    options = ["--conf", os.devnull, "--keyring", os.devnull, "-m", monitors]
    with in_memory(access.key) as key:
        if access.user:
            options += ["--id", access.user, "--keyfile", f"/proc/self/fd/{key}"]
        return await output_of(program, *options, *arguments, pass_fds=[key], deadline=_DEADLINE)
