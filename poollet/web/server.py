"""Serves the console, only under its own names, and only to its own pages."""

import contextlib
import mimetypes
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from ssl import SSLContext

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from iri.service import Invalid
from poollet.base.errors import Fatal, Transient, describe
from poollet.base.http import serving
from poollet.base.options import Endpoint
from poollet.kube.errors import Denied
from poollet.web.api import Api
from poollet.web.logins import Logins

_STATIC = Path(__file__).with_name("static")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'{}; img-src 'self' data:; "
    "connect-src 'self'; frame-src 'self'; frame-ancestors 'self'; base-uri 'none'; "
    "form-action 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@contextlib.asynccontextmanager
async def console(
    logins: Logins,
    address: Endpoint,
    is_own_name: Callable[[str], bool],
    tls: SSLContext | None = None,
) -> AsyncIterator[Endpoint]:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Another name may be an attacker's that resolves to us."""
        if not is_own_name(_host_in(request.host)):
            raise web.HTTPMisdirectedRequest(text="this console is not served under that name")
        origin = request.headers.get("Origin")
        is_from_elsewhere = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        is_foreign = origin not in (None, f"{request.scheme}://{request.host}")
        if is_foreign or (is_from_elsewhere and request.path != "/"):
            raise web.HTTPForbidden(text="this console takes no requests from other sites")
        try:
            return await handler(request)
        except (Fatal, Transient, Invalid, msgspec.DecodeError) as error:
            status = 403 if isinstance(error, Denied) else 409
            return web.Response(status=status, text=describe(error))

    async def index(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    mimetypes.add_type("text/javascript", ".mjs")
    app = web.Application(middlewares=[guard], client_max_size=4 << 20)
    app.on_response_prepare.append(_add_headers)
    app.add_routes([*Api(logins).routes(), web.get("/", index), web.static("/", _STATIC)])
    async with contextlib.aclosing(logins), serving(app, address, "--listen", tls) as bound:
        yield bound


def _host_in(header: str) -> str:
    with contextlib.suppress(ValueError):
        return URL(f"//{header}").host or ""
    return ""


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    # xterm.js writes its own style sheets, so it has a page to itself.
    styles = " 'unsafe-inline'" if request.path == "/guest.html" else ""
    response.headers.update(_HEADERS)
    response.headers["Content-Security-Policy"] = _POLICY.format(styles)
    response.headers["Cache-Control"] = "no-store" if "/api/" in request.path else "no-cache"
