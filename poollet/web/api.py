"""The requests that the console's pages make."""

import asyncio
import contextlib
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import msgspec
from aiohttp import WSMsgType, web

from poollet.base.errors import Fatal, Transient, describe
from poollet.base.tasks import first_of, in_thread
from poollet.client.guest.subresources import Stream, opened, subresource_of
from poollet.client.images import imported
from poollet.images.converting.formats import DISK
from poollet.web import views
from poollet.web.actions import RIGHTS, invocation
from poollet.web.live import LiveFeed
from poollet.web.logins import Login, Logins

_PROTOCOL = "poollet"  # a browser can give a WebSocket its key only as a second protocol
_KEPT_FREE = 1 << 30  # bytes, beside an upload
_LONGEST_TOKEN = 16 << 10


class _SignIn(msgspec.Struct):
    link: str = ""
    token: str = ""


class _Order(msgspec.Struct):
    command: str
    values: dict[str, str]


class Api:
    """The routes under /api."""

    def __init__(self, logins: Logins) -> None:
        self._logins = logins

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/sign-in", self._how_to_sign_in),
            web.post("/api/sign-in", self._sign_in),
            web.post("/api/links", self._make_link),
            web.post("/api/sign-out", self._sign_out),
            web.get("/api/live", self._live),
            web.get("/api/stream/{subresource:exec|screen}", self._stream),
            web.post("/api/tasks", self._start_task),
            web.post("/api/preview", self._preview),
            web.post("/api/tasks/{id}/{word:yes|no|cancel}", self._steer_task),
            web.put("/api/images", self._upload),
            web.get("/api/file", self._download),
            web.get(f"/api/{{view:{'|'.join(views.VIEWS)}}}", self._view),
        ]

    def _login(self, request: web.Request) -> Login:
        shown = request.headers.get("Authorization") or request.headers.get(
            "Sec-WebSocket-Protocol"
        )
        if login := self._logins.find((shown or "").rpartition(" ")[2].rpartition(",")[2]):
            return login
        raise web.HTTPUnauthorized(text="you are not signed in")

    async def _how_to_sign_in(self, _: web.Request) -> web.Response:
        return _json({"byToken": bool(self._logins.cluster)})

    async def _sign_in(self, request: web.Request) -> web.Response:
        asked = msgspec.json.decode(await request.read(), type=_SignIn)
        login = self._logins.follow_link(asked.link) if asked.link else await self._by_token(asked)
        return _json({"key": self._logins.admit(login)})

    async def _make_link(self, request: web.Request) -> web.Response:
        login = await self._by_token(msgspec.json.decode(await request.read(), type=_SignIn))
        return _json({"link": self._logins.link_to(login)})

    async def _by_token(self, asked: _SignIn) -> Login:
        if not self._logins.cluster:
            raise Fatal("this console takes only the link that `poollet ui` has printed")
        if not 0 < len(token := asked.token.strip()) < _LONGEST_TOKEN or len(token.split()) > 1:
            raise Fatal("give only the token: in a kubeconfig, it is the word after `token:`")
        return await self._logins.by_token(token)

    async def _sign_out(self, request: web.Request) -> web.Response:
        await self._logins.end(self._login(request))
        return _json({})

    async def _view(self, request: web.Request) -> web.Response:
        view = views.VIEWS[request.match_info["view"]]
        return _json(await view(self._login(request), defaultdict(str, request.query)))

    async def _start_task(self, request: web.Request) -> web.Response:
        login = self._login(request)
        order = msgspec.json.decode(await request.read(), type=_Order)
        has_login = any(order.values.get(each, "").strip() for each in ("ssh-key", "dry-run"))
        if order.command == "launch" and self._logins.cluster and not has_login:
            raise Fatal("give a public SSH key, as this server has none of yours")
        return _json(login.tasks.start(invocation(order.command, order.values), login.environment))

    async def _preview(self, request: web.Request) -> web.Response:
        login = self._login(request)
        values = msgspec.json.decode(await request.read(), type=_Order).values
        task = login.tasks.start(
            invocation("launch", values | {"dry-run": "on"}), login.environment
        )
        task.command = task.command.removesuffix(" --dry-run")
        return _json(await login.tasks.result_of(task))

    async def _steer_task(self, request: web.Request) -> web.Response:
        tasks = self._login(request).tasks
        task_id, word = request.match_info["id"], request.match_info["word"]
        if word == "cancel":
            tasks.cancel(task_id)
        else:
            tasks.answer(task_id, yes=word == "yes")
        return _json({})

    async def _upload(self, request: web.Request) -> web.Response:
        """Its host needs the file's size first, so it is kept here meanwhile."""
        session = self._login(request).session
        name = imported.importable(request.query.get("name", ""))
        if not await views.may(session, RIGHTS["upload"]):
            raise Fatal("only an operator can add an image: give its URL instead")
        if any(row.name == str(name) for row in await imported.rows(session)):
            raise Fatal(f"there is an image {name} already: choose another name")
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            free = (await in_thread(shutil.disk_usage, folder)).free
            if (request.content_length or free) + _KEPT_FREE > free:
                raise Fatal("/var/tmp has too little space for it, where the console is served")
            with (file := Path(folder, "upload")).open("wb") as sink:
                async for chunk in request.content.iter_chunked(1 << 20):
                    await in_thread(sink.write, chunk)
            await imported.upload(session, name, {DISK: file}, "", "", lambda *_: None)
        return _json({"name": str(name)})

    async def _download(self, request: web.Request) -> web.StreamResponse:
        query = defaultdict(str, request.query)
        response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        try:
            async with views.stored_in(self._login(request), query) as source:
                async for chunk in source.content(query["path"]):
                    await response.prepare(request)
                    await response.write(chunk)
        except (Fatal, Transient):
            if not (response.prepared and request.transport):
                raise
            request.transport.abort()  # so that the browser does not take it for the end
        return response

    async def _live(self, request: web.Request) -> web.StreamResponse:
        login = self._login(request)
        socket = web.WebSocketResponse(protocols=[_PROTOCOL], heartbeat=30)
        await socket.prepare(request)
        with contextlib.suppress(ConnectionError):
            await LiveFeed(login, socket).run()
        return socket

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        """The reason of its end tells the page why the guest can't be reached."""
        login = self._login(request)
        socket = web.WebSocketResponse(protocols=[_PROTOCOL], heartbeat=30)
        await socket.prepare(request)
        why = "the guest has stopped, or has moved"
        try:
            machine = await login.session.machine(request.query.get("machine", ""))
            place = await subresource_of(login.session, machine, request.match_info["subresource"])
            async with opened(place) as stream:
                await first_of(_to_guest(socket, stream), _to_page(stream, socket), _ended(login))
        except (Fatal, Transient, ConnectionError) as error:
            why = describe(error)
        await socket.close(message=why.encode()[:120].decode(errors="ignore").encode())
        return socket


async def _to_guest(socket: web.WebSocketResponse, stream: Stream) -> None:
    async for message in socket:
        if message.type is WSMsgType.BINARY:
            await stream.write(message.data)


async def _to_page(stream: Stream, socket: web.WebSocketResponse) -> None:
    while (data := await stream.read()) is not None:
        await socket.send_bytes(data)


async def _ended(login: Login) -> None:
    while not login.is_over:
        await asyncio.sleep(1)


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
