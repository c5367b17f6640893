"""The pool's HTTPS server: it lets the right callers through to a Machine's console."""

import asyncio
import contextlib
from dataclasses import dataclass
from urllib.parse import urlsplit

import structlog
from aiohttp import web

from iri.keys import MACHINE_UID
from iri.service import NotFound, Refused, RuntimeFailure, RuntimeService
from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key
from poollet.base.http import hijacked
from poollet.base.tasks import first_of, in_thread
from poollet.base.tls import client_context
from poollet.kube.client import Kube
from poollet.kube.errors import ApiError
from poollet.options import ServerOptions
from poollet.serving.auth import Guard, refusal

log = structlog.get_logger()

EXEC_PATH = "/apis/compute.ironcore.dev/namespaces/{namespace}/machines/{name}/exec"
# The caller's credentials are not among them.
_PASSED_ON = (b"connection", b"upgrade", b"x-stream-protocol-version", b"sec-websocket-")


@dataclass
class ConsoleProxy:
    kube: Kube
    runtime: RuntimeService
    pool_name: str
    options: ServerOptions

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(EXEC_PATH, self._handle, allow_head=False),
            web.post(EXEC_PATH, self._handle),
        ]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        key = Key(request.match_info["namespace"], request.match_info["name"])
        user = await self._admit(request)
        try:
            url = await self._console_url(key)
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
            log.info("its console is opened", machine=str(key), user=user)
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

    async def _admit(self, request: web.Request) -> str:
        if self.options.insecure_disable_auth:
            return "anyone"
        wish = {
            "verb": "create" if request.method == "POST" else "get",
            "group": MachinePool.group(),
            "version": "v1alpha1",
            "resource": MachinePool.PLURAL,
            "subresource": "proxy",
            "name": self.pool_name,
        }
        guard = Guard(self.kube, anonymous=self.options.anonymous)
        return (await guard.admit(request, resourceAttributes=wish)).name

    async def _console_url(self, key: Key) -> str:
        machine = await self.kube.get(Machine, key)
        if machine and machine.pool == self.pool_name:
            # By UID: an orphan of the same name may be another tenant's.
            for vm in await self.runtime.list_machines(labels={MACHINE_UID: machine.uid}):
                return await self.runtime.exec(vm.metadata.id)
        raise NotFound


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
