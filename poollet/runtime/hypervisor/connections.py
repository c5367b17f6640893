"""Calls off the event loop, each with a deadline, and the connection that brings events."""

import asyncio
import contextlib
import functools
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import libvirt
import structlog

from poollet.base.retries import keep_trying
from poollet.base.tasks import in_thread, start_thread
from poollet.runtime.hypervisor.errors import LibvirtFailure, quietly, translated

T = TypeVar("T")
log = structlog.get_logger()

_IDLE_CONNECTIONS = 4
_EVENTS = (
    libvirt.VIR_DOMAIN_EVENT_ID_LIFECYCLE,
    libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED,
    libvirt.VIR_DOMAIN_EVENT_ID_AGENT_LIFECYCLE,
)


class Connections:
    """The connections to libvirt."""

    def __init__(self, uri: str) -> None:
        _start_event_loop()
        self.uri = uri
        self.why_away = "not connected yet"
        # libvirtd serves five calls of a connection at a time, so each call borrows its own:
        # otherwise five stuck guests would hold up all others.
        self._idle: deque[libvirt.virConnect] = deque()
        self._spoiled: weakref.WeakSet[libvirt.virConnect] = weakref.WeakSet()
        self._overdue: dict[str, Future[Any]] = {}

    async def call(
        self, work: Callable[[libvirt.virConnect], T], about: str = "", deadline: float = 30
    ) -> T:
        """Runs `work` in a thread, with a connection of its own.

        What an overdue call will do is unknown, so other calls `about` the same thing fail.
        """
        late = LibvirtFailure("libvirt does not answer")
        if about in self._overdue:
            if not self._overdue[about].done():
                raise late
            del self._overdue[about]
        outcome = start_thread(lambda: self._run(work))
        try:
            async with asyncio.timeout(deadline):
                return await asyncio.wrap_future(outcome)
        except TimeoutError:
            self._overdue = {key: call for key, call in self._overdue.items() if not call.done()}
            self._overdue[about] = outcome
            raise late from None

    async def call_driver(self, work: Callable[[libvirt.virConnect], T], about: str = "") -> T:
        """For a call on networks, secrets or filters, which must be safe to repeat.

        Modular daemons serve these. A connection stays alive when one of them restarts, but never
        reaches it again.
        """

        def once_more_if_cut(connection: libvirt.virConnect) -> T:
            try:
                return work(connection)
            except libvirt.libvirtError as error:
                if error.get_error_domain() != libvirt.VIR_FROM_RPC:
                    raise
            self._spoiled.add(connection)
            self._idle.clear()
            return work(libvirt.open(self.uri))

        return await self.call(once_more_if_cut, about)

    def _run(self, work: Callable[[libvirt.virConnect], T]) -> T:
        with translated():
            connection = self._borrow()
            try:
                return work(connection)
            finally:
                if connection not in self._spoiled and len(self._idle) < _IDLE_CONNECTIONS:
                    self._idle.append(connection)

    def _borrow(self) -> libvirt.virConnect:
        with contextlib.suppress(IndexError):  # none is idle
            while True:
                connection = self._idle.pop()
                if connection.isAlive():
                    return connection
        return libvirt.open(self.uri)

    async def watch(
        self,
        connected: Callable[[], Awaitable[None]],
        changed: Callable[[str], None],
        lost: Callable[[], None],
    ) -> None:
        """Reports each domain that changes. After `connected`, any may have changed unseen."""
        loop = asyncio.get_running_loop()

        def from_thread(callback: Callable[..., object], *arguments: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(callback, *arguments)

        def subscribe(closed: asyncio.Event) -> contextlib.ExitStack:
            def relay(_: object, subject: libvirt.virDomain, *__: object) -> None:
                from_thread(changed, subject.UUIDString())

            with translated(), contextlib.ExitStack() as undo:
                connection = libvirt.open(self.uri)
                undo.callback(quietly, connection.close)
                connection.registerCloseCallback(lambda *_: from_thread(closed.set), None)
                undo.callback(quietly, connection.unregisterCloseCallback)
                for event in _EVENTS:
                    handle = connection.domainEventRegisterAny(None, event, relay, None)
                    undo.callback(quietly, connection.domainEventDeregisterAny, handle)
                quietly(connection.setKeepAlive, 5, 3)  # drivers in this process have none
                return undo.pop_all()

        async def stay_connected() -> None:
            closed = asyncio.Event()
            subscription = await in_thread(subscribe, closed)
            try:
                await connected()
                self.why_away = ""
                await closed.wait()
            finally:
                start_thread(subscription.close)
            raise LibvirtFailure("the connection was closed")

        def backoff_after(error: LibvirtFailure) -> float:
            why = f"libvirt at {self.uri} is away: {error}"
            if why != self.why_away:
                log.warning(why)
                self.why_away = why
                lost()
            return 0.5

        await keep_trying(stay_connected, LibvirtFailure, backoff_after)


@functools.cache
def _start_event_loop() -> None:
    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    libvirt.registerErrorHandler(lambda *_: None, None)  # or each error is also printed
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=run, name="libvirt events", daemon=True).start()
