"""Mutual TLS between two hosts, by keys that are made for one migration and never stored.

Each side trusts exactly the certificate that the other has put into the MachineMigration.
"""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable

from poollet.base.errors import Transient, describe
from poollet.base.options import Endpoint
from poollet.base.pki import Identity, key_pem
from poollet.base.tls import present
from poollet.runtime.migrations.link import Link, LinkLost

Handler = Callable[[Link], Awaitable[None]]

_SILENCE = 15  # seconds, after which a connection counts as lost
_BUFFER = 1 << 20


class Keys:
    """This host's key and certificate for one migration."""

    def __init__(self, name: str) -> None:
        self._identity = Identity.authority(name)
        self.certificate = self._identity.certificate_pem.decode()

    def context(self, *, is_server: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        present(context, self._identity.certificate_pem, key_pem(self._identity.key))
        return context


async def dial(keys: Keys, target: Endpoint, certificate: str) -> Link:
    context = keys.context(is_server=False)
    _trust(context, certificate)
    try:
        async with asyncio.timeout(_SILENCE):
            reader, writer = await asyncio.open_connection(*target, ssl=context, limit=_BUFFER)
    except OSError as error:
        raise LinkLost(
            f"the target can't be reached at {target} ({describe(error)}): "
            "`poollet doctor` there checks its firewall"
        ) from None
    _notice_silence(writer)
    return Link(reader, writer)


class Listener:
    """It listens only while a source is expected."""

    def __init__(self, address: Endpoint) -> None:
        self._address = address
        self._handlers: dict[bytes, Handler] = {}  # by the source's certificate
        self._server: asyncio.Server | None = None
        self._opening = asyncio.Lock()

    async def expect(self, certificate: str, handler: Handler) -> tuple[str, int]:
        """Gives our certificate and port."""
        async with self._opening:
            if not self._server:
                self._keys = Keys("target")
                self._context = self._keys.context(is_server=True)
            source = _trust(self._context, certificate)
            self._server = self._server or await self._listen()
            self._handlers[source] = handler
        return self._keys.certificate, self._server.sockets[0].getsockname()[1]

    def forget(self, handler: Handler) -> None:
        self._handlers = {key: each for key, each in self._handlers.items() if each != handler}
        if self._server and not self._handlers:
            self._server.close()
            self._server = None

    async def _listen(self) -> asyncio.Server:
        is_everywhere = not self._address.host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_everywhere or ":" in self._address.host else socket.AF_INET
        try:
            subresource = socket.create_server(
                self._address, family=family, dualstack_ipv6=is_everywhere
            )
        except OSError as error:
            raise Transient(f"--migration-address {self._address}: {describe(error)}") from None
        return await asyncio.start_server(
            self._serve, sock=subresource, ssl=self._context, limit=_BUFFER
        )

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        source = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        if handler := self._handlers.get(source):
            _notice_silence(writer)
            await handler(Link(reader, writer))
        else:
            writer.close()


def _trust(context: ssl.SSLContext, certificate: str) -> bytes:
    """Gives it as TLS shows it."""
    try:
        encoded = ssl.PEM_cert_to_DER_cert(certificate)
        context.load_verify_locations(cadata=encoded)
    except (ValueError, ssl.SSLError):
        raise Transient("the other host's certificate is malformed") from None
    return encoded


def _notice_silence(writer: asyncio.StreamWriter) -> None:
    """The guest's writes wait for the target, so a dead link must end soon."""
    line = writer.get_extra_info("socket")
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 3)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 3)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE * 1000)
