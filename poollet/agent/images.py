"""Gets the cluster's imported images from other hosts, for this host's cache."""

import contextlib
import platform
import random
import ssl

import aiohttp
import msgspec
from aiohttp import web

from poollet.api.compute import SERVING_CERTIFICATE, MachinePool
from poollet.api.images import IMAGES_PATH, MachineImage, image_key
from poollet.base.errors import Fatal, Transient, describe
from poollet.base.tls import client_context
from poollet.images.fetching.cluster import FACTS_HEADER
from poollet.kube.client import Kube
from poollet.kube.errors import Denied, NotServed

_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=60)


class ClusterImages:
    """Handlers on the agent's own socket. The cache checks what they pass on."""

    def __init__(self, kube: Kube, pool_name: str) -> None:
        self._kube = kube
        self._pool_name = pool_name

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/images/digest", self._digest), web.get("/images/content", self._content)]

    async def _digest(self, request: web.Request) -> web.Response:
        return web.Response(text=(await self._asked_for(request)).spec.digest)

    async def _content(self, request: web.Request) -> web.StreamResponse:
        image = await self._asked_for(request)
        problem = "no host that is Ready has it: bring that back, or import it again"
        for pool in await self._holders(image):
            response = web.StreamResponse()
            try:
                await self._relay(pool, image, request, response)
                return response
            except (aiohttp.ClientError, OSError, Transient, Fatal, ValueError) as error:
                if response.prepared:  # the cache sees that it is cut short
                    return response
                problem = f"pool {pool.name} does not give it: {describe(error)[:300]}"
        raise web.HTTPServiceUnavailable(text=problem)

    async def _asked_for(self, request: web.Request) -> MachineImage:
        key = image_key(request.query["name"], platform.machine())
        try:
            with contextlib.suppress(Denied, NotServed):
                if image := await self._kube.get(MachineImage, key):
                    return image
        except Transient as error:
            raise web.HTTPServiceUnavailable(text=describe(error)) from None
        raise web.HTTPNotFound

    async def _holders(self, image: MachineImage) -> list[MachinePool]:
        """In a random order, so that one with a damaged copy is not asked for ever."""
        try:
            pools, _ = await self._kube.list(MachinePool)
        except Transient as error:
            raise web.HTTPServiceUnavailable(text=describe(error)) from None
        holders = [
            each
            for each in pools
            if image.spec.name in each.imported_images
            and each.name != self._pool_name
            and each.status.state == "Ready"
            and each.status.addresses
        ]
        return random.sample(holders, len(holders))

    async def _relay(
        self,
        pool: MachinePool,
        image: MachineImage,
        request: web.Request,
        response: web.StreamResponse,
    ) -> None:
        from poollet.credentials.tickets import new_ticket  # slow to load

        tls = client_context(pool.metadata.annotations.get(SERVING_CERTIFICATE, ""))
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        path = IMAGES_PATH + image.spec.name
        ticket = await new_ticket(self._kube, pool.name, "GET", path)
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, auto_decompress=False) as http,
            http.get(
                f"https://{pool.endpoint}{path}",
                params={"digest": image.spec.digest},
                headers={"Authorization": ticket},
                allow_redirects=False,
                ssl=tls,
            ) as reply,
        ):
            if reply.status != 200:
                raise Transient((await reply.content.read(1000)).decode(errors="replace"))
            facts = msgspec.json.decode(reply.headers.get(FACTS_HEADER, ""), type=dict)
            trusted = facts | {"digest": image.spec.digest}
            response.headers[FACTS_HEADER] = msgspec.json.encode(trusted).decode()
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
