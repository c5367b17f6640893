"""HTTP requests to the API server. Each has a deadline, as a frozen server never hangs up."""

import contextlib
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

import aiohttp
import msgspec
import prometheus_client as prometheus

from poollet.base.errors import describe
from poollet.kube.errors import ApiError, Untrusted, error_for
from poollet.kube.login import Login, Pem, RequestCredentials

REQUESTS = prometheus.Counter("poollet_api_requests", "Requests to the API.", ["method", "code"])
DURATION = prometheus.Histogram(
    "poollet_api_request_duration_seconds", "Requests to the API, watches aside.", ["method"]
)
JSON = "application/json"
_LONGEST_LINE = 16 << 20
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
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=30, socket_factory=_probed_socket
            ),
            headers={"User-Agent": "poollet"},
        )

    async def aclose(self) -> None:
        await self._session.close()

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
        credentials = self.credentials
        shown = await credentials.login.credentials()
        headers = [*credentials.headers(shown), ("Accept", accept)]
        if body is not None:
            headers.append(("Content-Type", content_type))
        server = f"the API server at {credentials.server}"
        try:
            async with self._session.request(
                method,
                credentials.server + path,
                params=query,
                data=None if body is None else msgspec.json.encode(body),
                headers=headers,
                ssl=shown.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                timeout=aiohttp.ClientTimeout(total=deadline, connect=3),
            ) as response:
                REQUESTS.labels(method, response.status).inc()
                self.answers = response.status != 401
                if response.status == 401:
                    credentials.login.refused(shown)
                if not response.ok:
                    raise error_for(await response.read(), path, response.status)
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            cause = describe(error.certificate_error)
            raise Untrusted(f"the certificate of {server} is not trusted: {cause}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            REQUESTS.labels(method, "none").inc()
            self.answers = False
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise ApiError(f"{server} does not answer: {cause}") from None


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """The kernel ends it within 20 s of its peer's falling silent, even while it is idle."""
    family, kind, protocol, *_ = address
    probed = socket.socket(family, kind, protocol)
    probed.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    probed.setsockopt(socket.IPPROTO_TCP, _IDLE_TIME, 14)
    probed.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2)
    probed.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)
    return probed
