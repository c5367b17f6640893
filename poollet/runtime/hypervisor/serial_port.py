"""A guest's serial port, as a stream."""

import asyncio
import contextlib
import threading

import libvirt

from poollet.base.tasks import in_thread
from poollet.runtime.hypervisor.errors import quietly, translated


class SerialPort:
    """It has a connection of its own. Output that its reader is too slow for is dropped."""

    _BACKLOG = 1024

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._output: asyncio.Queue[bytes] = asyncio.Queue()
        self._undo = contextlib.ExitStack()
        self._opening = threading.Lock()

    def open(self, uri: str, machine_id: str) -> None:
        with self._opening, translated():
            connection = libvirt.open(uri)
            self._undo.callback(quietly, connection.close)
            self._stream = connection.newStream(libvirt.VIR_STREAM_NONBLOCK)
            connection.lookupByUUIDString(machine_id).openConsole(None, self._stream)
            self._undo.callback(quietly, self._stream.abort)
            self._stream.eventAddCallback(libvirt.VIR_STREAM_EVENT_READABLE, self._readable, None)
            self._undo.callback(quietly, self._stream.eventRemoveCallback)

    def close(self) -> None:
        with self._opening:
            self._undo.close()

    async def read(self) -> bytes:
        """Empty at the end."""
        return await self._output.get()

    async def write(self, data: bytes) -> None:
        def work() -> None:
            with translated():
                self._stream.send(data)

        if data:
            await in_thread(work)

    def _readable(self, stream: libvirt.virStream, *_: object) -> None:
        try:
            data = stream.recv(1 << 16)
        except libvirt.libvirtError:
            data = b""
        if data == b"":
            quietly(stream.eventRemoveCallback)
        if data == b"" or (isinstance(data, bytes) and self._output.qsize() < self._BACKLOG):
            with contextlib.suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._output.put_nowait, data)
