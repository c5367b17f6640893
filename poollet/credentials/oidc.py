"""A kubeconfig's `oidc` auth-provider: an ID token, which its issuer renews."""

import asyncio
import base64
import math
import ssl
import time
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote_plus

import aiohttp
import msgspec

from poollet.base.errors import Transient, describe
from poollet.credentials.current_context import BadKubeconfig, Document, converted
from poollet.credentials.logins import bearer, proxy_for, trusting
from poollet.kube.errors import ApiError
from poollet.kube.login import Login, RequestCredentials

T = TypeVar("T")

_NAME = "its oidc auth-provider"
_RENEW_BEFORE = 10  # seconds before it expires, so that it outlasts a request
_TIMEOUT = aiohttp.ClientTimeout(total=30)
_IN_A_HEADER = "client_secret_basic"


class _Settings(msgspec.Struct, rename="kebab"):
    id_token: str = ""
    refresh_token: str = ""
    client_id: str = ""
    client_secret: str = ""
    idp_issuer_url: str = ""
    idp_certificate_authority: str = ""
    idp_certificate_authority_data: str = ""


class _Claims(msgspec.Struct):
    exp: float = math.inf


class _Discovery(msgspec.Struct):
    token_endpoint: str
    token_endpoint_auth_methods_supported: tuple[str, ...] = (_IN_A_HEADER,)


class _Refusal(msgspec.Struct):
    error: str


class _Tokens(msgspec.Struct):
    id_token: str
    refresh_token: str | None = None


class Oidc(Login):
    """The package `kubernetes` can renew one too, but it does not check who the issuer is."""

    def __init__(self, tls: ssl.SSLContext, config: Document) -> None:
        super().__init__(RequestCredentials(tls))
        texts = {key: str(value) for key, value in converted(config, Document, _NAME).items()}
        self._settings = converted(texts, _Settings, _NAME)
        self._renewing = asyncio.Lock()

    async def credentials(self) -> RequestCredentials:
        try:
            async with self._renewing:
                if _expiry_of(self._settings.id_token) < time.time() + _RENEW_BEFORE:
                    await self._renew()
            return RequestCredentials(
                self._credentials.tls, bearer(self._settings.id_token, "its id-token")
            )
        except (BadKubeconfig, Transient, OSError) as error:
            raise ApiError(f"the token can't be renewed: {describe(error)}") from None

    async def _renew(self) -> None:
        settings = self._settings
        if not (settings.refresh_token and settings.client_id and settings.idp_issuer_url):
            raise BadKubeconfig("that needs a refresh-token, a client-id and an idp-issuer-url")
        connector = aiohttp.TCPConnector(ssl=_tls_for_issuer(settings))
        async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as http:
            tokens = await self._ask_for_tokens(http)
        settings.id_token = tokens.id_token
        settings.refresh_token = tokens.refresh_token or settings.refresh_token

    async def _ask_for_tokens(self, http: aiohttp.ClientSession) -> _Tokens:
        settings = self._settings
        url = settings.idp_issuer_url.rstrip("/") + "/.well-known/openid-configuration"
        issuer = await _ask(http, "GET", url, _Discovery)
        form = {"grant_type": "refresh_token", "refresh_token": settings.refresh_token}
        headers = {}
        if not settings.client_secret:
            form["client_id"] = settings.client_id
        elif _IN_A_HEADER in issuer.token_endpoint_auth_methods_supported:
            pair = f"{quote_plus(settings.client_id)}:{quote_plus(settings.client_secret)}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        else:
            form |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
        return await _ask(http, "POST", issuer.token_endpoint, _Tokens, data=form, headers=headers)


async def _ask(
    http: aiohttp.ClientSession, method: str, url: str, shape: type[T], **more: Any
) -> T:
    try:
        async with http.request(method, url, proxy=proxy_for(url), **more) as reply:
            body = await reply.read()
    except aiohttp.ClientConnectorError as error:
        raise Transient(describe(error)) from None
    except (aiohttp.ClientError, ValueError) as error:  # its text may quote a token
        raise Transient(f"the request to its issuer failed: {type(error).__name__}") from None
    if not reply.ok:
        raise Transient(f"its issuer answers {reply.status} {_reason_in(body)}")
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Transient(f"its issuer's answer can't be read: {error}") from None


def _reason_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Refusal).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ""


def _tls_for_issuer(settings: _Settings) -> ssl.SSLContext:
    data = settings.idp_certificate_authority_data
    if settings.idp_certificate_authority and not data:
        data = base64.b64encode(Path(settings.idp_certificate_authority).read_bytes()).decode()
    return trusting(data, "idp-certificate-authority")


def _expiry_of(token: str) -> float:
    """One that is missing or unreadable has expired."""
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except (ValueError, msgspec.DecodeError):
        return 0
