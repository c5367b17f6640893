"""Tells systemd how the daemon is doing."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable

from poollet.logs import printable
from poollet.serving.health import Health


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with socket.socket(socket.AF_UNIX, kind) as channel, contextlib.suppress(OSError):
            channel.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


async def keep_informed(health: Health, status: Callable[[], str]) -> None:
    """The watchdog is fed from the event loop, and only while every controller turns."""
    timeout = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
    while "NOTIFY_SOCKET" in os.environ:
        fed = "WATCHDOG=1\n" if timeout and health.is_alive() else ""
        notify(f"{fed}STATUS={printable(status())}")
        await asyncio.sleep(min(2, timeout / 4 or 2))
