"""HTTP for downloads: under the authorities that the host trusts, and open to cancellation."""

import contextlib
import functools
import socket
import ssl
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
import requests.adapters

from poollet.base.tls import client_context
from poollet.images.cancellation import Cancellation

_UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)  # OpenSSL's codes for a chain that ends nowhere
_NO_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, cancellation: Cancellation, check_peer: Callable[[str], None]) -> None:
        super().__init__()
        self._check_peer = check_peer
        self._cancellation = cancellation

    @functools.cached_property
    def _context(self) -> ssl.SSLContext:
        return client_context()

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        """Left alone, requests trusts only the list in the package certifi."""
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        if host["scheme"] != "https":
            return host, pool
        return host, {**pool, "ssl_context": self._context}

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        host = urlsplit(str(request.url)).hostname
        with contextlib.suppress(socket.gaierror, UnicodeError):  # a proxy may yet know the name
            for *_, (found, *_) in socket.getaddrinfo(host, None):
                self._check_peer(str(found))
        return super().send(request, *args, **kwargs)

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        cancellation = self._cancellation
        check_peer = self._check_peer

        class Cancellable(type(pool).ConnectionCls):  # type: ignore[misc]
            def connect(self) -> None:
                super().connect()
                cancellation.cover(self.sock)
                if not self.proxy:  # a name may have another address than a moment ago
                    check_peer(self.sock.getpeername()[0])

        pool.ConnectionCls = Cancellable
        return pool

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        if verify is not True:  # a file that $REQUESTS_CA_BUNDLE names is trusted as well
            super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]


def new_session(
    cancellation: Cancellation, check_peer: Callable[[str], None] = lambda _: None
) -> requests.Session:
    """`check_peer` is given each address before it is connected to, and again after."""
    session = requests.Session()
    adapter = _Adapter(cancellation, check_peer)
    session.mount("https://", adapter)
    session.mount("http://", adapter)
    return session


def tls_failure(error: BaseException, registry: str) -> str:
    """Its cause, and the way out."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        reported = f"the certificate of {registry} is refused: {cause.verify_message.rstrip('.')}"
        if cause.verify_code in _UNKNOWN_AUTHORITY:
            return f"{reported}; add its authority to this host's trust store"
        return reported
    reason = cause.reason if isinstance(cause, ssl.SSLError) else ""
    if reason in _NO_TLS:
        way_out = f"for a registry on plain HTTP, give --insecure-registry {registry}"
        return f"{registry} does not speak TLS; {way_out}"
    return f"TLS with {registry} failed: {reason or 'the connection was cut'}"
