"""HTTP requests to the API server. Each has a deadline, as a frozen server never hangs up.

Of several servers it stays with one, and changes over when that is slow or fails, and is not ready.
"""

import asyncio
import contextlib
import itertools
import random
import socket
import sys
import weakref
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp
import msgspec
import prometheus_client as prometheus

from poollet.base.errors import describe
from poollet.base.tasks import cancel
from poollet.kube.errors import ApiError, Untrusted, error_for
from poollet.kube.login import Login, Pem, RequestCredentials

REQUESTS = prometheus.Counter("poollet_api_requests", "Requests to the API.", ["method", "code"])
DURATION = prometheus.Histogram(
    "poollet_api_request_duration_seconds", "Requests to the API, watches aside.", ["method"]
)
JSON = "application/json"
_LONGEST_LINE = 16 << 20
_SLOW = 1.5  # seconds without an answer, after which the other servers are looked at
if sys.platform == "darwin":
    _IDLE_TIME = socket.TCP_KEEPALIVE
else:
    _IDLE_TIME = socket.TCP_KEEPIDLE


@dataclass(frozen=True)
class Credentials:
    """The server's address, and all that is needed to talk to it."""

    server: str
    login: Login
    server_name: str | None = None
    proxy: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()  # headers that ask to act as another user
    namespace: str = "default"
    pem: Pem | None = field(default=None, repr=False)
    other_servers: tuple[str, ...] = ()  # of the same cluster

    def headers(self, shown: RequestCredentials) -> list[tuple[str, str]]:
        if not shown.authorization:
            return list(self.impersonation)
        return [*self.impersonation, ("Authorization", shown.authorization)]


class Transport:
    """A pool of connections to the API server."""

    def __init__(self, credentials: Credentials) -> None:
        # Connections are pooled by TLS context, so new credentials take over at the next request.
        self.credentials = credentials
        self.answers = False  # as far as the last request tells
        self.server = credentials.server  # the one in use
        self._session = _new_session()
        self._choosing: asyncio.Task[None] | None = None
        self._responses: weakref.WeakSet[aiohttp.ClientResponse] = weakref.WeakSet()

    @property
    def servers(self) -> list[str]:
        return list(dict.fromkeys([self.credentials.server, *self.credentials.other_servers]))

    async def aclose(self) -> None:
        if self._choosing:
            cancel(self._choosing)
        await self._session.close()

    async def is_ready(self, server: str) -> bool:
        """Whether it answers, and reaches an etcd that has quorum."""
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with await self._send(server, "GET", "/readyz", _SLOW) as response:
                return response.ok
        return False

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = JSON,
        deadline: float = 10,
        accept: str = JSON,
    ) -> bytes:
        with DURATION.labels(method).time():
            async with self._open(
                method, path, query, body, content_type, deadline, accept
            ) as response:
                return await response.read()

    async def lines(
        self, path: str, query: Mapping[str, str], deadline: float, accept: str = JSON
    ) -> AsyncIterator[bytes]:
        async with self._open("GET", path, query, None, "", deadline, accept) as response:
            rest = b""
            async for data in response.content.iter_any():
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    yield line
                if len(rest) > _LONGEST_LINE:
                    raise ApiError("the API server sent an event of over 16 MiB")

    @contextlib.asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: object,
        content_type: str,
        deadline: float,
        accept: str,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = [("Accept", accept)]
        if body is not None:
            headers.append(("Content-Type", content_type))
        data = None if body is None else msgspec.json.encode(body)
        try:
            async with await self._send_to_any(
                method, path, deadline, headers, query, data
            ) as response:
                REQUESTS.labels(method, response.status).inc()
                self.answers = response.status != 401
                if not response.ok:
                    raise error_for(await response.read(), path, response.status)
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            cause = describe(error.certificate_error)
            raise Untrusted(
                f"the certificate of the API server at {self.server} is not trusted: {cause}"
            ) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            REQUESTS.labels(method, "none").inc()
            self.answers = False
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise ApiError(f"the API server at {self.server} does not answer: {cause}") from None

    async def _send_to_any(
        self,
        method: str,
        path: str,
        deadline: float,
        headers: list[tuple[str, str]],
        query: Mapping[str, str] | None,
        data: bytes | None,
    ) -> aiohttp.ClientResponse:
        """A write that may have taken effect is not sent again."""
        if self.servers == [self.server]:
            return await self._send(self.server, method, path, deadline, headers, query, data)
        # Without it, a server that is starting would deny rights and kinds that it has yet to load.
        headers = [*headers, ("X-Kubernetes-If-Ready", "true")]
        server = self.server
        timer = asyncio.get_running_loop().call_later(_SLOW, self._choose_server)
        try:
            response = await self._send(server, method, path, deadline, headers, query, data)
            is_starting = response.headers.get("X-Kubernetes-Ready") == "false"
            if not (is_starting or response.status >= 500):
                return response
            await response.read()
            if not (await self._has_left(server) and (is_starting or method == "GET")):
                return response
        except (aiohttp.ClientError, TimeoutError) as error:
            unsent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            may_repeat = method == "GET" or isinstance(error, unsent)
            if not (await self._has_left(server) and may_repeat):
                raise
        finally:
            timer.cancel()
        return await self._send(self.server, method, path, deadline, headers, query, data)

    async def _send(
        self,
        server: str,
        method: str,
        path: str,
        deadline: float,
        headers: Sequence[tuple[str, str]] = (),
        query: Mapping[str, str] | None = None,
        data: bytes | None = None,
    ) -> aiohttp.ClientResponse:
        credentials = self.credentials
        shown = await credentials.login.credentials()
        response = await self._session.request(
            method,
            server + path,
            params=query,
            data=data,
            headers=[*credentials.headers(shown), *headers],
            ssl=shown.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
            timeout=aiohttp.ClientTimeout(total=deadline, connect=3),
        )
        self._responses.add(response)
        if response.status == 401:
            credentials.login.refused(shown)
        return response

    async def _has_left(self, server: str) -> bool:
        if self.server == server:
            await asyncio.shield(self._choose_server())
        return self.server != server

    def _choose_server(self) -> asyncio.Task[None]:
        if not self._choosing or self._choosing.done():
            self._choosing = asyncio.create_task(self._change_over())
        return self._choosing

    async def _change_over(self) -> None:
        """Closing the connections ends the watches and requests that still wait for the old one."""
        others = [each for each in self.servers if each != self.server]
        is_well, *ready = await asyncio.gather(*map(self.is_ready, [self.server, *others]))
        if any(ready) and not is_well:
            self.server = random.choice(list(itertools.compress(others, ready)))
            old, self._session = self._session, _new_session()
            for response in list(self._responses):  # its session would leave a reader waiting
                response.close()
            await old.close()


def _new_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=30, socket_factory=_probed_socket)
    return aiohttp.ClientSession(connector=connector, headers={"User-Agent": "poollet"})


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """The kernel ends it within 20 s of its peer's falling silent, even while it is idle."""
    family, kind, protocol, *_ = address
    probed = socket.socket(family, kind, protocol)
    probed.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    probed.setsockopt(socket.IPPROTO_TCP, _IDLE_TIME, 14)
    probed.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2)
    probed.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)
    return probed
