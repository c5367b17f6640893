"""Listening for HTTP, and taking over a connection that is upgraded."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from poollet.base.errors import Fatal
from poollet.base.options import Endpoint


@contextlib.asynccontextmanager
async def listening(
    routes: list[web.RouteDef], where: Endpoint | Path, flag: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[Endpoint]:
    """Gives the address that it got, which tells the port if 0 was asked for."""
    app = web.Application()
    app.add_routes(routes)
    async with serving(app, where, flag, tls) as bound:
        yield bound


@contextlib.asynccontextmanager
async def serving(
    app: web.Application, where: Endpoint | Path, flag: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[Endpoint]:
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            if isinstance(where, Path):
                await web.UnixSite(runner, where).start()
            else:
                await web.TCPSite(runner, where.host or None, where.port, ssl_context=tls).start()
        except OSError as error:
            raise Fatal(f"{flag} {where}: {_cause(error)}") from None
        yield Endpoint("", 0) if isinstance(where, Path) else Endpoint(*runner.addresses[0][:2])
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def hijacked(
    request: web.Request,
) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    """The request's connection as plain bytes. It is closed afterwards."""
    transport = request.transport
    loop = asyncio.get_running_loop()
    if transport is None:
        raise ConnectionResetError
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    writer = asyncio.StreamWriter(transport, protocol, reader, loop)
    try:
        yield reader, writer
    finally:
        writer.close()
        loop.call_soon(request.protocol.connection_lost, None)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A caller that sends no HTTP, or hangs up, must not be able to fill the log."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | ConnectionError)


def why_not_listen(where: Endpoint) -> str:
    family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
    try:
        socket.create_server(where, family=family).close()
    except OSError as error:
        return _cause(error)
    return ""


def _cause(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
