"""The ways to reach the API server, and to show it who we are."""

import base64
import contextlib
import ssl
import time
import urllib.parse
import urllib.request
from collections.abc import Awaitable, Callable
from ipaddress import ip_address, ip_network
from pathlib import Path

from poollet.base.tasks import in_thread
from poollet.base.tls import client_context, present
from poollet.credentials.current_context import BadKubeconfig, Cluster
from poollet.kube.errors import ApiError
from poollet.kube.login import Login, RequestCredentials

_REREAD_AFTER = 60


class TokenFile(Login):
    """A token in a file, which something else renews."""

    def __init__(self, tls: ssl.SSLContext, path: Path) -> None:
        super().__init__(RequestCredentials(tls))
        self._path = path
        self._read()

    async def credentials(self) -> RequestCredentials:
        if time.monotonic() >= self._read_again_at:
            # It may be in the middle of being written. The last token then serves.
            with contextlib.suppress(OSError, BadKubeconfig):
                await in_thread(self._read)
        return self._credentials

    def refused(self, shown: RequestCredentials) -> None:
        self._read_again_at = 0.0

    def _read(self) -> None:
        token = self._path.read_text("utf-8-sig", errors="replace")
        self._credentials = RequestCredentials(
            self._credentials.tls, bearer(token, f"the tokenFile {self._path}")
        )
        self._read_again_at = time.monotonic() + _REREAD_AFTER


class Delegated(Login):
    """One that the Kubernetes library keeps."""

    def __init__(self, tls: ssl.SSLContext, authorization: Callable[[], Awaitable[str]]) -> None:
        super().__init__(RequestCredentials(tls))
        self._authorization = authorization

    async def credentials(self) -> RequestCredentials:
        try:
            return RequestCredentials(self._credentials.tls, await self._authorization())
        except Exception as error:  # the library raises whatever it trips over
            raise ApiError(f"the token can't be renewed: {type(error).__name__}") from None


def bearer(token: str, source: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise BadKubeconfig(f"{source} does not hold a token on one line")
    return f"Bearer {token}"


def trusting(data: str, setting: str) -> ssl.SSLContext:
    """Trusts the authorities in a kubeconfig's base64 data, or else the system's."""
    try:
        authorities = base64.b64decode(data)
        return client_context(authorities.decode("ascii", errors="ignore") or None)
    except (ValueError, ssl.SSLError):
        raise BadKubeconfig(f"its {setting} is no certificate in PEM form") from None


def tls_for(cluster: Cluster, certificate: bytes = b"", key: bytes = b"") -> ssl.SSLContext:
    """Checks that cluster's server, and shows it the client certificate if there is one."""
    context = trusting(cluster.certificate_authority_data, "certificate-authority")
    if cluster.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate or key:
        try:
            present(context, certificate, key)
        except ssl.SSLError:
            raise BadKubeconfig("its client certificate and key are no pair") from None
    return context


def proxy_for(server: str) -> str | None:
    url = urllib.parse.urlsplit(server)
    if url.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc):
        return None
    proxies = urllib.request.getproxies()
    for exempt in proxies.get("no", "").split(","):  # Go also takes subnets there
        with contextlib.suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(exempt.strip(), strict=False):
                return None
    return proxies.get(url.scheme)
