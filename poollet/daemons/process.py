"""A daemon's life as a process, and what systemd hears of it."""

import asyncio
import contextlib
import ctypes
import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable

import structlog

from poollet.base.errors import Restart
from poollet.base.tasks import AnyCoroutine
from poollet.logs import printable
from poollet.serving.health import Health


def run_until_stopped(job: AnyCoroutine) -> None:
    """A signal cancels the job. Guests are libvirt's children, and never notice."""

    async def main() -> None:
        task = asyncio.create_task(job)
        for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(
                each, lambda: task.cancelling() or task.cancel()
            )
        asyncio.get_running_loop().call_later(1, _return_free_memory)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    # Consoles and calls to libvirt each hold a connection.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    gc.collect()
    gc.freeze()  # code stays for good, so no later collection need look at it
    try:
        asyncio.run(main())
    except Restart as why:
        structlog.get_logger().info(f"starting again: {why}")
        os.execv(sys.executable, sys.orig_argv)


def _return_free_memory() -> None:
    """Imports and bursts of work leave megabytes with Python and glibc that guests could use."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    asyncio.get_running_loop().call_later(60, _return_free_memory)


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
