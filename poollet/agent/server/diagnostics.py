"""Serves a Machine's boot log, explanation, screenshot and use, for those not on its host."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import msgspec
from aiohttp import web

from iri.keys import MACHINE_NAME, MACHINE_NAMESPACE
from iri.service import NotFound, RuntimeFailure, RuntimeService
from poollet.agent.server.access import Access
from poollet.api.compute import MACHINE_PATH, USAGE_PATH, Machine
from poollet.api.explanation import Explanation, Usage
from poollet.api.meta import Key
from poollet.base.errors import Transient
from poollet.serving.auth import refusal

Explain = Callable[[Machine], Awaitable[Explanation]]
_MOST_READERS = 16  # of one Machine's log


class Diagnostics:
    """The handlers of the log, the explanation, the screenshot and the usage."""

    def __init__(self, access: Access, runtime: RuntimeService, explain: Explain) -> None:
        self._access = access
        self._runtime = runtime
        self._explain = explain
        self._readers: Counter[Key] = Counter()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(MACHINE_PATH + "log", self._log, allow_head=False),
            web.get(MACHINE_PATH + "explain", self._explanation, allow_head=False),
            web.get(MACHINE_PATH + "screen/picture", self._screenshot, allow_head=False),
            web.get(USAGE_PATH, self._usage, allow_head=False),
        ]

    async def _usage(self, request: web.Request) -> web.Response:
        namespace = request.query.get("namespace", "")
        await self._access.require_right(request, "list", Machine, namespace)
        with as_http():
            measured = await self._runtime.list_usage()
        rows = [
            Usage(
                each.labels.get(MACHINE_NAMESPACE, ""),
                each.labels.get(MACHINE_NAME, ""),
                *(getattr(each, figure) for figure in Usage.__struct_fields__[2:]),
            )
            for each in measured
        ]
        asked_for = [row for row in rows if namespace in ("", row.namespace)]
        return web.Response(body=msgspec.json.encode(asked_for), content_type="application/json")

    async def _screenshot(self, request: web.Request) -> web.Response:
        key, _ = await self._access.admit(request, "screen")
        with as_http(key):
            return web.Response(body=await self._runtime.screenshot(await self._access.vm_of(key)))

    async def _explanation(self, request: web.Request) -> web.Response:
        key, _ = await self._access.admit(request, "explain")
        with as_http(key):
            explanation = await self._explain(await self._access.machine(key))
        return web.Response(body=msgspec.json.encode(explanation), content_type="application/json")

    async def _log(self, request: web.Request) -> web.StreamResponse:
        key, _ = await self._access.admit(request, "log")
        with as_http(key):
            vm_id = await self._access.vm_of(key)
            chunks = self._runtime.read_log(vm_id, follow=request.query.get("follow") == "true")
        if self._readers[key] >= _MOST_READERS:
            raise refusal(web.HTTPTooManyRequests, f"{_MOST_READERS} others are reading that log")
        self._readers += Counter([key])
        try:
            return await streamed(request, chunks)
        finally:
            self._readers -= Counter([key])


async def streamed(
    request: web.Request, chunks: AsyncIterator[bytes], headers: dict[str, str] | None = None
) -> web.StreamResponse:
    response = web.StreamResponse(headers=headers)
    try:
        async for chunk in chunks:
            await response.prepare(request)
            await response.write(chunk)
    except RuntimeFailure as error:
        if not response.prepared:
            raise refusal(web.HTTPServiceUnavailable, str(error)) from None
        if request.transport:
            request.transport.abort()  # so that the reader does not take it for the end
    return response


@contextlib.contextmanager
def as_http(key: Key | None = None) -> Iterator[None]:
    """`key` is that of the Machine that was asked for, if any."""
    try:
        yield
    except NotFound as error:
        missing = f"this pool has no Machine {key} with a VM" if key else str(error)
        raise refusal(web.HTTPNotFound, missing) from None
    except Transient as error:
        raise refusal(web.HTTPServiceUnavailable, str(error)) from None
