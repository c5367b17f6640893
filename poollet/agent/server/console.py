"""Passes a caller's connection on to a Machine's console, its screen, or one of its ports."""

import asyncio
import contextlib
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

import structlog
from aiohttp import web

from iri.service import NotFound, Refused, RuntimeFailure, RuntimeService
from poollet.agent.server.access import Access
from poollet.api.compute import MACHINE_PATH
from poollet.api.meta import Key
from poollet.base.http import hijacked
from poollet.base.tasks import first_of, in_thread
from poollet.base.tls import client_context
from poollet.kube.errors import ApiError
from poollet.options import ServerOptions
from poollet.serving.auth import refusal

log = structlog.get_logger()

_OPENED = {"exec": "console", "screen": "screen", "portforward": "port"}
# The caller's credentials are not among them.
_PASSED_ON = (b"connection", b"upgrade", b"x-stream-protocol-version", b"sec-websocket-")


@dataclass
class ConsoleProxy:
    """The handler of the subresources `exec`, `screen` and `portforward`."""

    access: Access
    runtime: RuntimeService
    options: ServerOptions

    def routes(self) -> list[web.RouteDef]:
        path = MACHINE_PATH + "{subresource:exec|screen|portforward}"
        return [web.get(path, self._handle, allow_head=False), web.post(path, self._handle)]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        subresource = request.match_info["subresource"]
        key, user = await self.access.admit(request, subresource)
        try:
            url = await self._url_behind(subresource, key, request)
            if "Upgrade" not in request.headers:
                raise refusal(web.HTTPBadRequest, "a console needs an upgrade to WebSocket or SPDY")
            async with asyncio.timeout(self.options.stream_creation_timeout):
                reader, writer, head = await _ask(url, request)
        except NotFound:
            raise refusal(web.HTTPNotFound, f"this pool has no Machine {key} with a VM") from None
        except Refused as error:
            raise refusal(web.HTTPConflict, str(error)) from None
        except (RuntimeFailure, ApiError, OSError, EOFError, asyncio.LimitOverrunError) as error:
            raise refusal(web.HTTPServiceUnavailable, f"the console is away: {error}") from None
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if head.split()[1:2] != [b"101"]:
                raise refusal(web.HTTPBadRequest, "the runtime does not accept this upgrade")
            log.info(f"its {_OPENED[subresource]} is opened", machine=str(key), user=user)
            async with (
                hijacked(request) as (caller_reader, caller_writer),
                asyncio.timeout(self.options.stream_idle_timeout) as idle,
            ):

                async def pipe(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
                    while data := await source.read(1 << 16):
                        idle.reschedule(
                            asyncio.get_running_loop().time() + self.options.stream_idle_timeout
                        )
                        sink.write(data)
                        await sink.drain()

                caller_writer.write(head)
                await first_of(pipe(reader, caller_writer), pipe(caller_reader, writer))
        return web.Response()

    async def _url_behind(self, subresource: str, key: Key, request: web.Request) -> str:
        vm_id = await self.access.vm_of(key)
        if subresource == "exec":
            return await self.runtime.exec(vm_id)
        if subresource == "screen":
            return await self.runtime.open_stream(vm_id, port=0)
        port = request.query.get("port", "")
        if not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
            raise refusal(web.HTTPBadRequest, "give a port from 1 to 65535")
        return await self.runtime.open_stream(vm_id, int(port))


async def _ask(
    url: str, request: web.Request
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, bytes]:
    """Repeats the caller's upgrade to the runtime. Gives the head of the answer too."""
    target = urlsplit(url)
    tls = await in_thread(client_context) if target.scheme == "https" else None
    reader, writer = await asyncio.open_connection(
        target.hostname or "localhost", target.port or (443 if tls else 80), ssl=tls
    )
    lines = [f"{request.method} {target.path} HTTP/1.1\r\nHost: {target.netloc}".encode()]
    lines += [
        b"%s: %s" % pair for pair in request.raw_headers if pair[0].lower().startswith(_PASSED_ON)
    ]
    writer.write(b"\r\n".join([*lines, b"", b""]))
    return reader, writer, await reader.readuntil(b"\r\n\r\n")
