"""The only module that speaks to libvirt. Every call runs off the event loop, with a deadline."""

import asyncio
import contextlib
import functools
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import libvirt
import structlog

from iri.base.errors import Transient, describe
from iri.base.tasks import in_thread, start_thread
from iri.runtime import domain
from iri.runtime.domain import Observed, State

T = TypeVar("T")
log = structlog.get_logger()

_IDLE_CONNECTIONS = 4
_MISSING = {
    libvirt.VIR_ERR_NO_DOMAIN,
    libvirt.VIR_ERR_NO_NETWORK,
    libvirt.VIR_ERR_NO_NWFILTER,
    libvirt.VIR_ERR_NO_SECRET,
}
_STATISTICS = (
    libvirt.VIR_DOMAIN_STATS_CPU_TOTAL
    | libvirt.VIR_DOMAIN_STATS_BALLOON
    | libvirt.VIR_DOMAIN_STATS_BLOCK
    | libvirt.VIR_DOMAIN_STATS_INTERFACE
)
_EVENTS = (
    libvirt.VIR_DOMAIN_EVENT_ID_LIFECYCLE,
    libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED,
)


class LibvirtFailure(Transient):
    pass


class Missing(LibvirtFailure):
    """libvirt answered, and has no such object."""


class Listed(NamedTuple):
    id: str
    active: bool
    xml: str


class Hypervisor:
    def __init__(self, uri: str) -> None:
        _start_event_loop()
        self.uri = uri
        self.why_away = "not connected yet"
        # libvirtd serves five calls of a connection at a time, so each call borrows its own:
        # otherwise five stuck guests would hold up all others.
        self._idle: deque[libvirt.virConnect] = deque()
        self._overdue: dict[str, Future[Any]] = {}

    async def call(
        self, work: Callable[[libvirt.virConnect], T], about: str = "", deadline: float = 30
    ) -> T:
        """While a call `about` something is overdue, what it will do is unknown: the next fails."""
        late = LibvirtFailure("libvirt does not answer")
        if about in self._overdue:
            if not self._overdue[about].done():
                raise late
            del self._overdue[about]
        outcome = start_thread(lambda: self._run(work))
        try:
            return await asyncio.wait_for(asyncio.wrap_future(outcome), deadline)
        except TimeoutError:
            self._overdue = {key: call for key, call in self._overdue.items() if not call.done()}
            self._overdue[about] = outcome
            raise late from None

    def _run(self, work: Callable[[libvirt.virConnect], T]) -> T:
        with _translated():
            connection = self._borrow()
            try:
                return work(connection)
            finally:
                if len(self._idle) < _IDLE_CONNECTIONS:
                    self._idle.append(connection)

    def _borrow(self) -> libvirt.virConnect:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).isAlive():
                pass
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

            with _translated(), contextlib.ExitStack() as undo:
                connection = libvirt.open(self.uri)
                undo.callback(_quietly, connection.close)
                connection.registerCloseCallback(lambda *_: from_thread(closed.set), None)
                undo.callback(_quietly, connection.unregisterCloseCallback)
                for event in _EVENTS:
                    handle = connection.domainEventRegisterAny(None, event, relay, None)
                    undo.callback(_quietly, connection.domainEventDeregisterAny, handle)
                _quietly(connection.setKeepAlive, 5, 3)  # drivers in this process have none
                return undo.pop_all()

        while True:
            closed = asyncio.Event()
            try:
                undo = await asyncio.wrap_future(start_thread(functools.partial(subscribe, closed)))
                try:
                    await connected()
                    self.why_away = ""
                    await closed.wait()
                finally:
                    start_thread(undo.close)
                raise LibvirtFailure("the connection was closed")
            except LibvirtFailure as error:
                why = f"libvirt at {self.uri} is away: {error}"
                if why != self.why_away:
                    log.warning(why)
                    self.why_away = why
                    lost()
            await asyncio.sleep(0.5)

    async def describe_host(self) -> tuple[str, int, int]:
        """Its capabilities, CPUs and bytes of memory."""

        def work(connection: libvirt.virConnect) -> tuple[str, int, int]:
            _, mebibytes, cpus, *_ = connection.getInfo()
            return connection.getCapabilities(), cpus, mebibytes << 20

        return await self.call(work, deadline=120)

    async def domains(self, besides: set[str], *, live: bool = False) -> list[Listed]:
        def work(connection: libvirt.virConnect) -> list[Listed]:
            found = []
            for each in connection.listAllDomains():
                if each.UUIDString() not in besides:
                    with contextlib.suppress(Missing), _translated():
                        xml = each.XMLDesc(0 if live else libvirt.VIR_DOMAIN_XML_INACTIVE)
                        found.append(Listed(each.UUIDString(), bool(each.isActive()), xml))
            return found

        return await self.call(work)

    async def version(self) -> int:
        return int(await self.call(lambda connection: connection.getLibVersion()))

    async def try_driver(self, name: str) -> None:
        calls = {"secret": "numOfSecrets", "network": "numOfNetworks", "nwfilter": "numOfNWFilters"}
        await self.call(lambda connection: getattr(connection, calls[name])())

    async def require_uefi(self, domain_type: str, machine_type: str) -> None:
        able = await self.call(
            lambda c: c.getDomainCapabilities(None, None, machine_type, domain_type)
        )
        if "<value>efi</value>" not in able:
            raise LibvirtFailure("libvirt finds no UEFI firmware")

    async def try_domain(self, xml: str) -> None:
        briefly = libvirt.VIR_DOMAIN_START_PAUSED | libvirt.VIR_DOMAIN_START_AUTODESTROY
        await self.call(lambda c: c.createXML(xml, briefly).destroy(), deadline=120)

    async def set_secret(self, secret_id: str, xml: str, value: bytes) -> None:
        def work(connection: libvirt.virConnect) -> None:
            try:
                secret = connection.secretLookupByUUIDString(secret_id)
            except libvirt.libvirtError:
                secret = connection.secretDefineXML(xml)
            secret.setValue(value)

        await self.call(work, secret_id)

    async def remove_secret(self, secret_id: str) -> None:
        with contextlib.suppress(Missing):
            await self.call(lambda c: c.secretLookupByUUIDString(secret_id).undefine(), secret_id)

    async def define_filter(self, name: str, xml: str) -> None:
        await self.call(lambda connection: connection.nwfilterDefineXML(xml), name)

    async def remove_filter(self, name: str) -> None:
        with contextlib.suppress(Missing):
            await self.call(lambda c: c.nwfilterLookupByName(name).undefine(), name)

    def network(self, name: str) -> "Network":
        return Network(self, name)

    def guest(self, machine_id: str) -> "Guest":
        return Guest(self, machine_id)


class Guest:
    """One domain, by its UUID."""

    def __init__(self, hypervisor: Hypervisor, machine_id: str) -> None:
        self._hypervisor = hypervisor
        self._id = machine_id

    async def _call(self, work: Callable[[libvirt.virDomain], T], deadline: float = 30) -> T:
        return await self._hypervisor.call(
            lambda connection: work(connection.lookupByUUIDString(self._id)), self._id, deadline
        )

    async def observe(self) -> Observed:
        def work(subject: libvirt.virDomain) -> Observed:
            state = _state(*subject.state())
            live = subject.XMLDesc() if state != "off" else None
            return domain.observed(state, live, subject.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE))

        try:
            return await self._call(work)
        except Missing:
            return Observed()

    async def define(self, xml: str) -> None:
        await self._hypervisor.call(lambda connection: connection.defineXML(xml), self._id)

    async def undefine(self) -> None:
        await self._call(lambda subject: subject.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_NVRAM))

    async def start(self) -> None:
        await self._call(lambda subject: subject.create(), deadline=300)

    async def resume(self) -> None:
        await self._call(lambda subject: subject.resume())

    async def shut_down(self, *, by_agent: bool) -> None:
        how = (
            libvirt.VIR_DOMAIN_SHUTDOWN_GUEST_AGENT
            if by_agent
            else libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN
        )
        await self._call(lambda subject: _unless_stopped(subject, subject.shutdownFlags, how))

    async def cut_power(self) -> None:
        await self._call(lambda subject: _unless_stopped(subject, subject.destroy), deadline=60)

    async def plug(self, xml: str) -> None:
        live = libvirt.VIR_DOMAIN_AFFECT_LIVE
        await self._call(lambda subject: subject.attachDeviceFlags(xml, live), deadline=60)

    async def ask_to_unplug(self, alias: str) -> None:
        """Only the guest can let go, and only the live XML tells that it has."""
        live = libvirt.VIR_DOMAIN_AFFECT_LIVE
        try:
            await self._call(lambda subject: subject.detachDeviceAlias(alias, live))
        except LibvirtFailure as error:
            if "in the process of unplug" not in str(error):
                raise

    @contextlib.asynccontextmanager
    async def serial_port(self) -> AsyncIterator["SerialPort"]:
        port = SerialPort()
        try:
            await in_thread(lambda: port.open(self._hypervisor.uri, self._id))
            yield port
        finally:
            await in_thread(port.close)

    async def statistics(self) -> dict[str, Any]:
        def work(connection: libvirt.virConnect) -> dict[str, Any]:
            subject = connection.lookupByUUIDString(self._id)
            at_once = libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT
            return dict(connection.domainListGetStats([subject], _STATISTICS, at_once)[0][1])

        return await self._hypervisor.call(work, f"statistics of {self._id}", deadline=0.4)

    async def disk_size(self, target: str) -> int:
        return int((await self._call(lambda subject: subject.blockInfo(target)))[0])

    async def resize(self, target: str, size: int) -> None:
        in_bytes = libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES
        await self._call(lambda subject: subject.blockResize(target, size, in_bytes))


class SerialPort:
    """It has a connection of its own. Output that its reader is too slow for is dropped."""

    _BACKLOG = 1024

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._output: asyncio.Queue[bytes] = asyncio.Queue()
        self._undo = contextlib.ExitStack()
        self._opening = threading.Lock()

    def open(self, uri: str, machine_id: str) -> None:
        with self._opening, _translated():
            connection = libvirt.open(uri)
            self._undo.callback(_quietly, connection.close)
            self._stream = connection.newStream(libvirt.VIR_STREAM_NONBLOCK)
            connection.lookupByUUIDString(machine_id).openConsole(None, self._stream)
            self._undo.callback(_quietly, self._stream.abort)
            self._stream.eventAddCallback(libvirt.VIR_STREAM_EVENT_READABLE, self._readable, None)
            self._undo.callback(_quietly, self._stream.eventRemoveCallback)

    def close(self) -> None:
        with self._opening:
            self._undo.close()

    async def read(self) -> bytes:
        """Empty at the end."""
        return await self._output.get()

    async def write(self, data: bytes) -> None:
        def work() -> None:
            with _translated():
                self._stream.send(data)

        if data:
            await in_thread(work)

    def _readable(self, stream: libvirt.virStream, *_: object) -> None:
        try:
            data = stream.recv(1 << 16)
        except libvirt.libvirtError:
            data = b""
        if data == b"":
            _quietly(stream.eventRemoveCallback)
        if data == b"" or (isinstance(data, bytes) and self._output.qsize() < self._BACKLOG):
            with contextlib.suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._output.put_nowait, data)


class Network:
    """One libvirt network, by its name."""

    def __init__(self, hypervisor: Hypervisor, name: str) -> None:
        self._hypervisor = hypervisor
        self._name = name

    async def _call(self, work: Callable[[libvirt.virNetwork], T]) -> T:
        return await self._hypervisor.call(
            lambda connection: work(connection.networkLookupByName(self._name)), self._name
        )

    async def running_xml(self) -> str | None:
        with contextlib.suppress(Missing):
            return (
                await self._call(lambda subject: subject.isActive() and subject.XMLDesc()) or None
            )
        return None

    async def create(self, xml: str) -> None:
        await self._hypervisor.call(lambda connection: connection.networkCreateXML(xml), self._name)

    async def destroy(self) -> None:
        with contextlib.suppress(Missing):
            await self._call(libvirt.virNetwork.destroy)

    async def leases(self) -> dict[str, str]:
        """The MAC that holds each address."""
        leases = await self._call(libvirt.virNetwork.DHCPLeases)
        return {lease["ipaddr"]: lease["mac"] for lease in leases if lease["mac"]}

    async def reload_dhcp(self, txt_record: str) -> None:
        """libvirt has no call for this, but signals dnsmasq after each change to its DNS."""

        def work(subject: libvirt.virNetwork) -> None:
            present = "<txt " in subject.XMLDesc()
            command = (
                libvirt.VIR_NETWORK_UPDATE_COMMAND_DELETE
                if present
                else libvirt.VIR_NETWORK_UPDATE_COMMAND_ADD_LAST
            )
            subject.update(command, libvirt.VIR_NETWORK_SECTION_DNS_TXT, -1, txt_record)

        await self._call(work)


def _state(state: int, reason: int) -> State:
    if state == libvirt.VIR_DOMAIN_SHUTOFF:
        return "off"
    if state == libvirt.VIR_DOMAIN_PAUSED and reason == libvirt.VIR_DOMAIN_PAUSED_IOERROR:
        return "starved"
    if state == libvirt.VIR_DOMAIN_PAUSED and reason == libvirt.VIR_DOMAIN_PAUSED_USER:
        return "paused"
    return "running"


def _unless_stopped(subject: libvirt.virDomain, work: Callable[..., object], *args: object) -> None:
    try:
        work(*args)
    except libvirt.libvirtError:
        if subject.isActive():
            raise


def _quietly(work: Callable[..., object], *arguments: object) -> None:
    with contextlib.suppress(libvirt.libvirtError):
        work(*arguments)


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except libvirt.libvirtError as error:
        kind = Missing if error.get_error_code() in _MISSING else LibvirtFailure
        raise kind(describe(error)) from None


@functools.cache
def _start_event_loop() -> None:
    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    libvirt.registerErrorHandler(lambda *_: None, None)  # or each error is also printed
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=run, name="libvirt events", daemon=True).start()
