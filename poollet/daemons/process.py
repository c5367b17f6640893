"""A daemon's life as a process."""

import asyncio
import contextlib
import ctypes
import gc
import resource
import signal

from poollet.base.tasks import AnyCoroutine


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
    asyncio.run(main())


def _return_free_memory() -> None:
    """Imports and bursts of work leave megabytes with Python and glibc that guests could use."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    asyncio.get_running_loop().call_later(60, _return_free_memory)
