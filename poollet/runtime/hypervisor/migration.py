"""libvirt's five phases of a migration, each called on the host that it is for.

`virDomainMigrate3` runs all five from one process. That needs a way into the target's libvirtd,
and it resumes the source when the target's last answer is lost, though the guest may run there.
So we call the phases ourselves. libvirt exports them for its daemon, and Python has no binding.
They mirror its wire protocol, which does not change.
"""

import contextlib
import ctypes
import functools
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote
from xml.etree import ElementTree

import libvirt

from poollet.base.tasks import in_thread, start_thread
from poollet.runtime.hypervisor.errors import quietly, translated

T = TypeVar("T")

# The target stays paused, so that its record can say that the guest is here before it runs.
_ON_BOTH = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PAUSED
_ON_THE_SOURCE = (
    libvirt.VIR_MIGRATE_CHANGE_PROTECTION
    | libvirt.VIR_MIGRATE_AUTO_CONVERGE
    | libvirt.VIR_MIGRATE_ABORT_ON_ERROR
)
# A guest's writes wait for the target's, or a busy disk would never catch up.
_WITH_DISKS = libvirt.VIR_MIGRATE_NON_SHARED_INC | libvirt.VIR_MIGRATE_NON_SHARED_SYNCHRONOUS_WRITES
# In ms, for which QEMU may pause the guest to copy the rest. Half its default, as we add a commit.
_LAST_COPY = 150
_FIRST_EMULATOR_TO_NOTE_ALL_WRITES = 9_000_000
_TEXT_OUT = ctypes.POINTER(c_void_p)
_PARAMETERS = (c_void_p, c_int)
_COOKIE_IN = (c_char_p, c_int)
_COOKIE_OUT = (_TEXT_OUT, ctypes.POINTER(c_int))
# The result, then the arguments.
_SIGNATURES = {
    "Begin": (c_void_p, c_void_p, *_PARAMETERS, *_COOKIE_OUT, c_uint),
    "Prepare": (c_int, c_void_p, *_PARAMETERS, *_COOKIE_IN, *_COOKIE_OUT, _TEXT_OUT, c_uint),
    "Perform": (c_int, c_void_p, c_char_p, *_PARAMETERS, *_COOKIE_IN, *_COOKIE_OUT, c_uint),
    "Finish": (c_void_p, c_void_p, *_PARAMETERS, *_COOKIE_IN, *_COOKIE_OUT, c_uint, c_int),
    "Confirm": (c_int, c_void_p, *_PARAMETERS, *_COOKIE_IN, c_uint, c_int),
}


class Sockets(NamedTuple):
    """Where the source's QEMU connects, or where the target's listens."""

    memory: Path
    disks: Path


class Phases:
    """One host's side of one migration. libvirt ties that to a connection, so it has its own.

    When that closes, the target's QEMU is ended unless `finish` was through. The source's runs
    on unless `perform` was through, and otherwise stays paused.
    """

    def __init__(self, uri: str, machine_id: str, sockets: Sockets, disks: Sequence[str]) -> None:
        self._uri = uri
        self._id = machine_id
        self._in_use = threading.Lock()
        self._connection: libvirt.virConnect | None = None
        self._flags = _ON_BOTH | (_WITH_DISKS if disks else 0)
        self._parameters = [("migrate_uri", f"unix://{quote(str(sockets.memory))}")]
        if disks:
            self._parameters.append(("disks_uri", f"unix://{quote(str(sockets.disks))}"))
            self._parameters += [("migrate_disks", target) for target in disks]

    async def begin(self) -> tuple[str, bytes]:
        """On the source. Gives the running domain's XML, and a cookie for the target."""

        def work(connection: libvirt.virConnect) -> tuple[str, bytes]:
            subject = connection.lookupByUUIDString(self._id)
            subject.migrateSetMaxDowntime(_LAST_COPY)
            if _can_miss_writes(connection, subject):
                self._flags &= ~libvirt.VIR_MIGRATE_LIVE  # it pauses before its memory is copied
            cookie = _Cookie()
            with _typed(self._parameters) as parameters:
                xml = _phase("Begin")(subject.c_pointer(), *parameters, *cookie.out, self._source)
                _require(bool(xml))
            return _take(xml).decode(), cookie.take()

        return await self._call(work)

    async def prepare(self, xml: str, received: bytes) -> bytes:
        """On the target. Starts a QEMU that listens on the sockets."""

        def work(connection: libvirt.virConnect) -> bytes:
            cookie = _Cookie()
            uri = c_void_p()
            given = received, len(received)
            with _typed([*self._parameters, ("destination_xml", xml)]) as parameters:
                result = _phase("Prepare")(
                    connection.c_pointer(),
                    *parameters,
                    *given,
                    *cookie.out,
                    byref(uri),
                    self._flags,
                )
                _require(result == 0)
            _take(uri.value)
            return cookie.take()

        return await self._call(work)

    async def perform(self, received: bytes) -> bytes:
        """On the source. Copies disks and memory, and leaves the guest paused."""

        def work(connection: libvirt.virConnect) -> bytes:
            subject = connection.lookupByUUIDString(self._id)
            cookie = _Cookie()
            given = received, len(received)
            with _typed(self._parameters) as parameters:
                result = _phase("Perform")(
                    subject.c_pointer(), None, *parameters, *given, *cookie.out, self._source
                )
                _require(result == 0)
            return cookie.take()

        return await self._call(work)

    async def finish(self, received: bytes) -> None:
        """On the target. Afterwards the guest is whole here, and paused."""

        def work(connection: libvirt.virConnect) -> None:
            cookie = _Cookie()
            given = received, len(received)
            with _typed([*self._parameters, ("destination_name", self._id)]) as parameters:
                domain = _phase("Finish")(
                    connection.c_pointer(), *parameters, *given, *cookie.out, self._flags, False
                )
                _require(bool(domain))
            cookie.take()
            _library().virDomainFree(c_void_p(domain))

        await self._call(work)

    async def confirm(self) -> None:
        """On the source, once the guest has arrived. Ends its QEMU."""

        def work(connection: libvirt.virConnect) -> None:
            subject = connection.lookupByUUIDString(self._id)
            with _typed(self._parameters) as parameters:
                result = _phase("Confirm")(
                    subject.c_pointer(), *parameters, None, 0, self._source, False
                )
                _require(result == 0)

        await self._call(work)

    def close(self) -> None:
        """Returns at once. The connection closes when a call that is under way has ended."""

        def work() -> None:
            with self._in_use:
                if self._connection:
                    quietly(self._connection.close)

        start_thread(work)

    @property
    def _source(self) -> int:
        return int(self._flags | _ON_THE_SOURCE)

    async def _call(self, work: Callable[[libvirt.virConnect], T]) -> T:
        def run() -> T:
            with self._in_use, translated():
                self._connection = self._connection or libvirt.open(self._uri)
                try:
                    return work(self._connection)
                except libvirt.libvirtError as error:
                    # Its frames hold the domain, and that would keep the connection open.
                    traceback.clear_frames(error.__traceback__)
                    raise

        return await in_thread(run)


def _can_miss_writes(connection: libvirt.virConnect, subject: libvirt.virDomain) -> bool:
    """Without KVM, QEMU before 9.0 can overlook a write to memory that it has copied already."""
    is_emulated = ElementTree.fromstring(subject.XMLDesc()).get("type") == "qemu"
    return is_emulated and connection.getVersion() < _FIRST_EMULATOR_TO_NOTE_ALL_WRITES


class _Cookie:
    """What one phase leaves for the next, on the other host."""

    def __init__(self) -> None:
        self._address = c_void_p()
        self._length = c_int()
        self.out = byref(self._address), byref(self._length)

    def take(self) -> bytes:
        return _take(self._address.value, self._length.value)


def _take(address: int | None, length: int = -1) -> bytes:
    """Copies what libvirt has allocated for us, and frees it."""
    if not address:
        return b""
    data = ctypes.string_at(address, length)
    ctypes.CDLL(None).free(c_void_p(address))
    return data


def _require(has_worked: bool) -> None:
    if not has_worked:
        raise libvirt.libvirtError("libvirt names no cause")  # it takes this thread's last error


@contextlib.contextmanager
def _typed(texts: Sequence[tuple[str, str]]) -> Iterator[tuple[c_void_p, c_int]]:
    """The names and values as an array of libvirt's typed parameters, with its length."""
    array = c_void_p()
    length = c_int()
    allocated = c_int()
    try:
        for name, value in texts:
            _library().virTypedParamsAddString(
                byref(array), byref(length), byref(allocated), name.encode(), value.encode()
            )
        yield array, length
    finally:
        _library().virTypedParamsFree(array, length)


def missing_symbols() -> list[str]:
    """Those that we call, and that this libvirt does not export."""
    names = (f"virDomainMigrate{name}3Params" for name in _SIGNATURES)
    return [name for name in names if not hasattr(_library(), name)]


def _phase(name: str) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(*_SIGNATURES[name])((f"virDomainMigrate{name}3Params", _library()))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libvirt.so.0")
