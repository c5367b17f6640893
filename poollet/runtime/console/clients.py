"""The two ways in which a client speaks the remote command protocol."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import Protocol

from aiohttp import WSMsgType, web

from iri.streams import OUTCOME, PROTOCOLS, STDIN, STDOUT, WEBSOCKET_PROTOCOLS
from poollet.base.http import hijacked
from poollet.runtime.console import spdy


class Client(Protocol):
    """The user's end of a console."""

    def typed(self) -> AsyncIterator[bytes]:
        """Ends when the client goes."""

    async def show(self, output: bytes) -> None: ...

    async def finish(self, error: str) -> None: ...


@contextlib.asynccontextmanager
async def accepted(request: web.Request) -> AsyncIterator[Client]:
    if request.headers.get("Upgrade", "").lower() != "spdy/3.1":
        socket = web.WebSocketResponse(
            protocols=WEBSOCKET_PROTOCOLS, heartbeat=30, max_msg_size=spdy.MAX_FRAME, compress=False
        )
        await socket.prepare(request)
        yield _WebSocketClient(socket)
        return
    offered = ",".join(request.headers.getall("X-Stream-Protocol-Version", [])).replace(" ", "")
    protocol = next((each for each in PROTOCOLS if each in offered.split(",")), None)
    if not protocol:
        raise web.HTTPForbidden(text=f"X-Stream-Protocol-Version must be one of {PROTOCOLS}")
    async with hijacked(request) as (reader, writer):
        writer.write(
            b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"
            + f"X-Stream-Protocol-Version: {protocol}\r\n\r\n".encode()
        )
        client = _SpdyClient(reader, writer, protocol)
        await client.await_streams()
        yield client


def _outcome(protocol: str, error: str) -> bytes:
    if not protocol.startswith(("v4", "v5")):
        return error.encode()
    status = {"status": "Failure", "message": error} if error else {"status": "Success"}
    return json.dumps({"metadata": {}, **status}).encode()


class _WebSocketClient:
    def __init__(self, socket: web.WebSocketResponse) -> None:
        self._socket = socket

    async def typed(self) -> AsyncIterator[bytes]:
        async for message in self._socket:
            if message.type is WSMsgType.BINARY and message.data.startswith(STDIN):
                yield message.data[1:]

    async def show(self, output: bytes) -> None:
        await self._socket.send_bytes(STDOUT + output)

    async def finish(self, error: str) -> None:
        await self._socket.send_bytes(OUTCOME + _outcome(self._socket.ws_protocol or "", error))
        await self._socket.close()


class _SpdyClient:
    _TIMEOUT = 30  # clients ping every five seconds

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, protocol: str
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._protocol = protocol
        self._connection = spdy.Connection()
        self._early = b""

    async def await_streams(self) -> None:
        async with asyncio.timeout(self._TIMEOUT):
            while "stdout" not in self._connection.streams.values():
                self._early = (self._early + await self._read())[-spdy.MAX_FRAME :]

    async def typed(self) -> AsyncIterator[bytes]:
        yield self._early
        while not self._connection.ended:
            yield await self._read()

    async def show(self, output: bytes) -> None:
        self._writer.write(self._connection.send("stdout", output))
        await self._writer.drain()

    async def finish(self, error: str) -> None:
        self._writer.write(self._connection.send("error", _outcome(self._protocol, error)))
        for stream in set(self._connection.streams.values()):
            self._writer.write(self._connection.send(stream, b"", last=True))
        while True:  # until it hangs up: it may still be opening streams, and needs their replies
            await self._read()

    async def _read(self) -> bytes:
        data = await self._reader.read(1 << 16)
        if not data:
            raise ConnectionResetError
        typed = b""
        for item in self._connection.receive(data):
            if isinstance(item, spdy.Reply):
                self._writer.write(item.frame)
            elif item.stream_type == "stdin":
                typed += item.content
        await self._writer.drain()
        return typed
