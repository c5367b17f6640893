"""HTTP requests to the API server. Each has a deadline, as a frozen server never hangs up."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp
import msgspec
import prometheus_client as prometheus

from iri.base.errors import describe
from poollet.kube.errors import ApiError, Denied, error_for
from poollet.kube.logins import Login, Proof

REQUESTS = prometheus.Counter("poollet_api_requests", "Requests to the API.", ["method", "code"])
DURATION = prometheus.Histogram(
    "poollet_api_request_duration_seconds", "Requests to the API, watches aside.", ["method"]
)
_LONGEST_LINE = 16 << 20


@dataclass(frozen=True)
class Credentials:
    server: str
    login: Login
    server_name: str | None = None
    proxy: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()  # headers that ask to act as another user
    namespace: str = "default"

    def headers(self, proof: Proof) -> list[tuple[str, str]]:
        if not proof.authorization:
            return list(self.impersonation)
        return [*self.impersonation, ("Authorization", proof.authorization)]


class Transport:
    def __init__(self, credentials: Credentials) -> None:
        # Connections are pooled by TLS context, so new credentials take over at the next request.
        self.credentials = credentials
        self.answers = False  # as far as the last request tells
        self._session = _new_session()
        self._watches: set[aiohttp.ClientResponse] = set()

    async def aclose(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        deadline: float = 10,
    ) -> bytes:
        with DURATION.labels(method).time():
            async with self._open(method, path, query, body, content_type, deadline) as response:
                return await response.read()

    async def lines(
        self, path: str, query: Mapping[str, str], deadline: float
    ) -> AsyncIterator[bytes]:
        async with self._open("GET", path, query, None, "", deadline) as response:
            self._watches.add(response)
            try:
                rest = b""
                async for data in response.content.iter_any():
                    *lines, rest = (rest + data).split(b"\n")
                    for line in lines:
                        yield line
                    if len(rest) > _LONGEST_LINE:
                        raise ApiError("the API server sent an event of over 16 MiB")
            finally:
                self._watches.remove(response)

    async def _hang_up(self) -> None:
        """What has silenced one connection has likely silenced all."""
        silent, self._session = self._session, _new_session()
        for watch in self._watches:
            watch.close()
        await silent.close()

    @contextlib.asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: object,
        content_type: str,
        deadline: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self.credentials
        proof = await credentials.login.proof()
        headers = credentials.headers(proof)
        if body is not None:
            headers.append(("Content-Type", content_type))
        server, session = f"the API server at {credentials.server}", self._session
        try:
            async with session.request(
                method,
                credentials.server + path,
                params=query,
                data=None if body is None else msgspec.json.encode(body),
                headers=headers,
                ssl=proof.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                timeout=aiohttp.ClientTimeout(total=deadline, connect=3),
            ) as response:
                REQUESTS.labels(method, response.status).inc()
                self.answers = response.status != 401
                if response.status == 401:
                    credentials.login.refused(proof)
                if not response.ok:
                    raise error_for(await response.read(), path, response.status)
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            cause = describe(error.certificate_error)
            raise Denied(f"the certificate of {server} is not trusted: {cause}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            REQUESTS.labels(method, "none").inc()
            self.answers = False
            if type(error) is TimeoutError and session is self._session:
                await self._hang_up()
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise ApiError(f"{server} does not answer: {cause}") from None


def _new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=30),
        headers={"User-Agent": "poollet", "Accept": "application/json"},
    )
