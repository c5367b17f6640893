"""Ends a download that runs in another thread, even while that waits for a byte."""

import contextlib
import socket
import weakref

from poollet.base.errors import Transient


class Cancellation:
    """A flag that also closes the download's sockets."""

    def __init__(self) -> None:
        self._why = ""
        self._sockets: list[weakref.ref[socket.socket]] = []

    def cancel(self, why: str) -> None:
        self._why = why
        for reference in list(self._sockets):
            if connected := reference():
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connected, socket.SHUT_RDWR)  # beneath any TLS

    def cover(self, connected: socket.socket) -> None:
        self._sockets.append(weakref.ref(connected))
        self.check()

    def check(self) -> None:
        if self._why:
            raise Transient(self._why)
