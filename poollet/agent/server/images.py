"""Serves this host's imported images to other hosts, and takes new ones from operators."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path

import msgspec
import structlog
from aiohttp import web

from iri.images import Reference, is_imported, parse_image
from iri.service import RuntimeService
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.server.access import Access
from poollet.agent.server.diagnostics import as_http, streamed
from poollet.api.compute import MACHINE_PATH, POOL_FIELD, POOL_USER_PREFIX, Machine
from poollet.api.core import Secret
from poollet.api.images import IMAGES_PATH, MachineImage
from poollet.api.profiles import PROFILE, MachineProfile, images_of
from poollet.base.errors import Transient
from poollet.base.tasks import in_thread, items_in_thread
from poollet.images.cache import Image, ImageCache
from poollet.images.converting.formats import DISK
from poollet.images.fetching.cluster import FACTS_HEADER
from poollet.images.fetching.saving import save, silently
from poollet.images.transfer import packed, unpack
from poollet.kube.client import Scope
from poollet.serving.auth import refusal

log = structlog.get_logger()


class ImageServer:
    """The handlers that give, take, publish and remove an image."""

    def __init__(self, access: Access, runtime: RuntimeService, cache: ImageCache) -> None:
        self._access = access
        self._runtime = runtime
        self._cache = cache

    def routes(self) -> list[web.RouteDef]:
        path = IMAGES_PATH + "{image:.+}"
        return [
            web.get(path, self._give, allow_head=False),
            web.put(path, self._take),
            web.delete(path, self._remove),
            web.put(MACHINE_PATH + "export/{image:.+}", self._publish),
        ]

    async def _give(self, request: web.Request) -> web.StreamResponse:
        with as_http():
            name = _name_in(request)
            await self._require_use(request, name)
            image = await in_thread(self._cache.find_current, name)
        if not image or image.digest != request.query.get("digest"):
            raise refusal(web.HTTPNotFound, "it has another image of that name, or none")
        files = {each: self._cache.folder(image.digest) / each for each in image.files}
        headers = {FACTS_HEADER: json.dumps(msgspec.to_builtins(image))}
        return await streamed(request, items_in_thread(packed(files, silently)), headers)

    async def _take(self, request: web.Request) -> web.Response:
        await self._access.require_right(request, "create", MachineImage, "")

        async def read(count: int) -> bytes:
            try:
                return await request.content.readexactly(count)
            except asyncio.IncompleteReadError as cut:
                return cut.partial

        with _from_thread() as wait_for:
            return await self._add(
                request,
                lambda draft: unpack(lambda count: wait_for(read(count)), draft, silently),
                request.query.get("commandLine", ""),
            )

    async def _publish(self, request: web.Request) -> web.Response:
        """A disk that boots by its image's kernel brings that along."""
        await self._access.require_right(request, "create", MachineImage, "")
        key, _ = await self._access.admit(request, "export", verb="get")
        snapshot, volume = (request.query.get(name, "") for name in ("snapshot", "volume"))
        with as_http(key):
            vm_id = await self._access.vm_of(key)
            kernel = await self._runtime.get_kernel(vm_id, volume)
        stored = extension.Stored(machine_id=vm_id, snapshot_id=snapshot)
        chunks: AsyncIterator[bytes] = self._runtime.export_disk(stored, volume, ".qcow2")

        def fill(draft: Path) -> None:
            save(iter(lambda: wait_for(anext(chunks, b"")), b""), draft / DISK, size=0)
            for file in map(Path, kernel.files):
                os.link(file, draft / file.name)

        with _from_thread() as wait_for:
            return await self._add(request, fill, kernel.command_line)

    async def _add(
        self, request: web.Request, fill: Callable[[Path], None], command_line: str
    ) -> web.Response:
        with as_http():
            name = _name_in(request)
            try:
                image: Image = await in_thread(self._cache.add_filled, name, fill, command_line)
            except OSError as error:
                raise Transient(error.strerror) from None
        log.info("an image is imported", image=str(name))
        return web.Response(text=image.digest)

    async def _remove(self, request: web.Request) -> web.Response:
        await self._access.require_right(request, "delete", MachineImage, "")
        with as_http():
            name = _name_in(request)
        if image := await in_thread(self._cache.find, name):
            await in_thread(self._cache.remove, name, image)
        return web.Response()

    async def _require_use(self, request: web.Request, name: Reference) -> None:
        """An image may hold secrets, so a host gets only those that its own Machines name."""
        user = await self._access.require_right(request, "list", Machine, "")
        if not user.startswith(POOL_USER_PREFIX):
            await self._access.require_right(request, "get", Secret, "")
            return
        kube = self._access.kube
        in_its_pool = Scope(fields=f"{POOL_FIELD}={user.removeprefix(POOL_USER_PREFIX)}")
        for machine in (await kube.list(Machine, in_its_pool))[0]:
            profile_key = machine.neighbour(machine.metadata.annotations.get(PROFILE, ""))
            for image in filter(
                None, images_of(machine, await kube.get(MachineProfile, profile_key))
            ):
                with contextlib.suppress(Transient):
                    if parse_image(image) == name:
                        return
        raise refusal(web.HTTPForbidden, "none of that pool's Machines has this image")


def _name_in(request: web.Request) -> Reference:
    name = Reference.parse(request.match_info["image"])
    if not is_imported(name):
        raise Transient(f"{name} names a registry, from which each host pulls it")
    return name


@contextlib.contextmanager
def _from_thread() -> Iterator[Callable[[Awaitable[bytes]], bytes]]:
    """Gives a function by which a thread awaits bytes. It fails once the request has ended."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[bytes] = loop.create_future()

    async def unless_ended(work: Awaitable[bytes]) -> bytes:
        task = asyncio.ensure_future(work)
        await asyncio.wait([task, ended], return_when=asyncio.FIRST_COMPLETED)
        if task.cancel():
            raise Transient("the caller has gone")
        return task.result()

    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(unless_ended(work), loop).result()
    finally:
        ended.set_result(b"")
