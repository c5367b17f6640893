"""Hands out one-time URLs, and joins whoever comes with one to a guest's serial port or screen."""

import asyncio
import contextlib
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from aiohttp import web

from iri.service import NoCapacity, Refused
from poollet.base.errors import Transient
from poollet.base.http import listening
from poollet.base.options import Endpoint
from poollet.base.tasks import first_of
from poollet.runtime.console.clients import Client, accepted
from poollet.runtime.console.spdy import Malformed
from poollet.runtime.guests.reach import Connection
from poollet.runtime.hypervisor import Hypervisor, SerialPort
from poollet.runtime.options import RuntimeOptions

ESCAPE = b"\x1d"  # Ctrl-]
MAX_OPEN = 64
MAX_STREAMS_OF_A_VM = 32
_MAX_TICKETS = 1000
_MAX_TICKETS_OF_A_VM = 100
_TICKET_LIFE = 60
_BUSY = "someone else has this console open, and it serves one reader at a time"


Connect = Callable[[], Awaitable[Connection]]


class _Ticket(NamedTuple):
    machine_id: str
    connect: Connect | None  # to its screen or a port; None for its serial port
    good_until: float


class Consoles:
    """The runtime's streaming server."""

    def __init__(self, options: RuntimeOptions, hypervisor: Hypervisor) -> None:
        self._address = options.streaming_address
        reachable = Endpoint(self._address.host or "localhost", self._address.port)
        self._base_url = options.base_url.rstrip("/") or f"http://{reachable}"
        self._hypervisor = hypervisor
        self._tickets: dict[str, _Ticket] = {}
        self._open: set[str] = set()
        self._streams: Counter[str] = Counter()  # by VM

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        routes = [web.get("/exec/{ticket}", self._handle), web.post("/exec/{ticket}", self._handle)]
        async with listening(routes, self._address, "--streaming-address"):
            yield

    def url_for(self, machine_id: str, connect: Connect | None = None) -> str:
        """Leads to the serial port, or to what `connect` reaches."""
        if not connect:
            self._check_free(machine_id)
        now = time.monotonic()
        self._tickets = {key: each for key, each in self._tickets.items() if each.good_until > now}
        own = [each for each in self._tickets.values() if each.machine_id == machine_id]
        if len(self._tickets) >= _MAX_TICKETS or len(own) >= _MAX_TICKETS_OF_A_VM:
            raise NoCapacity(
                "too many consoles were asked for and not opened: try again in a minute"
            )
        ticket = secrets.token_urlsafe(24)
        self._tickets[ticket] = _Ticket(machine_id, connect, now + _TICKET_LIFE)
        return f"{self._base_url}/exec/{ticket}"

    def _check_free(self, machine_id: str) -> None:
        if machine_id in self._open:
            raise Refused(_BUSY)
        if len(self._open) >= MAX_OPEN:
            raise NoCapacity(f"this host already has {MAX_OPEN} consoles open")

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        ticket = self._tickets.pop(request.match_info["ticket"], None)
        if not ticket or time.monotonic() > ticket.good_until:
            raise web.HTTPNotFound(text="a console's URL is good once, and for a minute")
        with contextlib.suppress(ConnectionError, Malformed, TimeoutError):
            async with accepted(request) as client:
                try:
                    if ticket.connect:
                        await self._relay(client, ticket.machine_id, ticket.connect)
                    else:
                        await self._join(client, ticket.machine_id)
                    error = ""
                except Transient as failure:
                    error = str(failure)
                async with asyncio.timeout(5):
                    await client.finish(error)
        if request.transport:
            request.transport.close()
        return web.Response()

    async def _join(self, client: Client, machine_id: str) -> None:
        async def type_in(port: SerialPort) -> None:
            async for typed in client.typed():
                keys, escape, _ = typed.partition(ESCAPE)
                await port.write(keys)
                if escape:
                    return

        async def show(port: SerialPort) -> None:
            await client.show(b"")  # it tells a WebSocket client that the console is open
            while output := await port.read():
                await client.show(output)
            raise Transient("the guest has stopped")

        self._check_free(machine_id)
        self._open.add(machine_id)
        try:
            async with self._hypervisor.guest(machine_id).serial_port() as port:
                await first_of(type_in(port), show(port))
        finally:
            self._open.remove(machine_id)

    async def _relay(self, client: Client, machine_id: str, connect: Connect) -> None:
        async def to_guest(writer: asyncio.StreamWriter) -> None:
            async for data in client.typed():
                writer.write(data)
                await writer.drain()

        async def from_guest(reader: asyncio.StreamReader) -> None:
            await client.show(b"")
            while data := await reader.read(1 << 16):
                await client.show(data)

        if self._streams[machine_id] >= MAX_STREAMS_OF_A_VM:
            raise NoCapacity(f"it already has {MAX_STREAMS_OF_A_VM} screens and connections open")
        self._streams += Counter([machine_id])
        try:
            reader, writer = await connect()
            with contextlib.closing(writer):
                await first_of(to_guest(writer), from_guest(reader))
        finally:
            self._streams -= Counter([machine_id])
