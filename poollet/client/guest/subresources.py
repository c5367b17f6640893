"""Reaches what a Machine's host serves for it: console, screen, ports, log and explanation."""

import contextlib
import functools
import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import aiohttp
import msgspec

from iri.streams import OUTCOME, PROTOCOLS, STDIN, STDOUT
from poollet.api.compute import MACHINE_PATH, SERVING_CERTIFICATE, Machine, MachinePool
from poollet.api.explanation import Explanation, as_reported
from poollet.api.meta import Key
from poollet.api.reasons import MachineReason
from poollet.base.errors import Fatal, Transient, describe
from poollet.base.tls import client_context
from poollet.client.session import Session
from poollet.credentials.connect import load_credentials
from poollet.kube.client import path_of

_TIMEOUT = aiohttp.ClientTimeout(connect=10)


class Subresource(NamedTuple):
    """The URL of an endpoint on a host, and how to connect to it."""

    url: str
    how: dict[str, Any]  # the arguments for aiohttp that say who we are, and whom we trust
    ticket: Callable[[str, str], Awaitable[str]] | None = None  # for a method and a path

    async def arguments(self, method: str = "GET") -> dict[str, Any]:
        """For one request."""
        if not self.ticket:
            return self.how
        ticket = await self.ticket(method, unquote(urlsplit(self.url).path))
        return self.how | {"headers": {"Authorization": ticket}}


class GuestAway(Transient):
    """The host let us through, but can't reach the guest, or no longer."""


async def subresource_of(session: Session, machine: Machine, name: str) -> Subresource:
    """Only a console can go through the API server, and only under IronCore."""
    credentials = session.kube.transport.credentials
    if name == "exec" and await session.is_under_ironcore():
        shown = await credentials.login.credentials()
        how = {
            "ssl": shown.tls,
            "headers": credentials.headers(shown),
            "server_hostname": credentials.server_name,
            "proxy": credentials.proxy,
        }
        return Subresource(session.kube.transport.server + path_of(Machine, machine.key, name), how)
    pool = await session.kube.get(MachinePool, Key("", machine.pool))
    if not pool or not pool.status.addresses:
        raise Fatal(f"{machine} is not in a pool that has an address")
    return await subresource_in(session, pool, MACHINE_PATH.format(**machine.key._asdict()) + name)


async def subresource_in(session: Session, pool: MachinePool, path: str) -> Subresource:
    """The host gets a ticket or a proof of a certificate, and nothing that opens the API."""
    if not pool.status.addresses:
        raise Fatal(f"{pool} has no address")
    # Credentials of its own, so that trust in the pool does not extend to the API.
    credentials = await load_credentials(session.kubeconfig)
    shown = await credentials.login.credentials()
    tls, ticket = shown.tls, None
    if shown.authorization or credentials.impersonation:
        from poollet.credentials.tickets import new_ticket  # slow to load

        ticket = functools.partial(new_ticket, session.kube, pool.name)
    if credentials.impersonation:  # or the host would go by our own certificate
        tls = client_context(credentials.pem.authority.decode() if credentials.pem else "")
    if certificate := pool.metadata.annotations.get(SERVING_CERTIFICATE):
        tls.load_verify_locations(cadata=certificate)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return Subresource(f"https://{pool.endpoint}{path}", {"ssl": tls}, ticket)


async def read_all(
    subresource: Subresource, method: str = "GET", body: AsyncIterator[bytes] | None = None
) -> bytes:
    how = await subresource.arguments(method)
    async with (
        _http() as http,
        http.request(method, subresource.url, data=body, **how) as response,
    ):
        return await response.read()


async def read_chunks(subresource: Subresource, query: Mapping[str, str]) -> AsyncIterator[bytes]:
    async with (
        _http() as http,
        http.get(subresource.url, params=query, **await subresource.arguments()) as response,
    ):
        async for chunk in response.content.iter_any():
            yield chunk


async def explanation_behind(subresource: Subresource) -> Explanation:
    return msgspec.json.decode(await read_all(subresource), type=Explanation)


async def explanation_of(session: Session, machine: Machine) -> Explanation:
    """From its host if that answers, else by its status."""
    reported = as_reported(machine)
    if machine.pool and machine.ready.reason not in (
        MachineReason.HOST_LOST,
        MachineReason.HOST_OFF,
    ):
        try:
            return await explanation_behind(await subresource_of(session, machine, "explain"))
        except (Fatal, Transient) as error:
            reported.waits_for.append(f"(this is only its last status, as {error})")
    return reported


async def log_of(session: Session, machine: Machine, *, follow: bool) -> AsyncIterator[bytes]:
    subresource = await subresource_of(session, machine, "log")
    async for chunk in read_chunks(subresource, {"follow": str(follow).lower()}):
        yield chunk


class Stream:
    """Bytes to and from a guest."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
        self._socket = socket

    async def read(self) -> bytes | None:
        """None at its end. The first is empty, and tells that the guest was reached."""
        async for message in self._socket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                continue
            if message.data.startswith(STDOUT):
                return bytes(message.data[1:])
            if message.data.startswith(OUTCOME + b"{"):
                if error := json.loads(message.data[1:]).get("message"):
                    raise GuestAway(error)
                return None
        raise Fatal("the connection was cut")

    async def write(self, data: bytes) -> None:
        await self._socket.send_bytes(STDIN + data)


@contextlib.asynccontextmanager
async def opened(subresource: Subresource) -> AsyncIterator[Stream]:
    async with (
        _http() as http,
        http.ws_connect(
            subresource.url, protocols=PROTOCOLS[:1], heartbeat=30, **await subresource.arguments()
        ) as socket,
    ):
        yield Stream(socket)


@contextlib.asynccontextmanager
async def _http() -> AsyncIterator[aiohttp.ClientSession]:
    async def refuse(response: aiohttp.ClientResponse) -> None:
        if not response.ok:
            reported = await response.text()
            with contextlib.suppress(ValueError, KeyError, TypeError):
                reported = json.loads(reported)["message"]
            raise Fatal(reported or f"its host answers with HTTP {response.status}")

    try:
        async with aiohttp.ClientSession(raise_for_status=refuse, timeout=_TIMEOUT) as http:
            yield http
    except (aiohttp.ClientError, ConnectionResetError) as failure:
        if isinstance(failure.__cause__, Transient):  # from the request's body
            raise failure.__cause__ from None
        cause = getattr(failure, "strerror", None) or describe(failure)
        raise Fatal(f"its host can't be reached: {cause}") from None
