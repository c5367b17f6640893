"""Joins this process's standard input and output to a guest."""

import contextlib
import datetime
import os
import sys
import termios
import time
import tty
from collections.abc import Iterator

import tenacity

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.base.tasks import background, first_of, in_thread
from poollet.client.guest.subresources import GuestAway, Stream, Subresource, opened, subresource_of
from poollet.client.session import Session

_CHUNK = 32 << 10
_BOOTING = 600  # seconds after its start, in which a guest's closed port is waited for
_REBOOTING = 60  # at any time, since its status does not show each reboot


async def attach_console(subresource: Subresource) -> None:
    async with opened(subresource) as stream:
        print("Connected. Press Enter for a prompt, and Ctrl-] to leave.", file=sys.stderr)
        try:
            with _raw_terminal():
                async with background(_send_input(stream)):
                    await _show_output(stream)
        finally:
            print(file=sys.stderr)


async def attach_port(session: Session, machine: Machine, port: int) -> None:
    """For ssh's ProxyCommand. It waits for a guest that is still booting."""
    subresource = await subresource_of(session, machine, "portforward")
    subresource.how["params"] = {"port": port}
    async with contextlib.AsyncExitStack() as stack:
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(GuestAway),
            stop=tenacity.stop_after_delay(port_timeout(machine)),
            wait=tenacity.wait_fixed(1),
            before_sleep=lambda _: session.progress.update(
                machine.name, f"waiting for port {port}"
            ),
            reraise=True,
        ):
            with attempt:
                await stack.aclose()  # the last attempt's
                stream = await stack.enter_async_context(opened(subresource))
                await stream.read()
        session.progress.clear()
        await first_of(_send_input(stream), _show_output(stream))


def port_timeout(machine: Machine) -> float:
    """How many seconds a closed port is waited for."""
    ready = conditions.find(machine.status.conditions, READY)
    if not (ready and ready.last_transition_time):
        return _BOOTING
    started = datetime.datetime.fromisoformat(ready.last_transition_time).timestamp()
    return max(_REBOOTING, started + _BOOTING - time.time())


async def _send_input(stream: Stream) -> None:
    while data := await in_thread(lambda: os.read(0, _CHUNK)):
        await stream.write(data)


async def _show_output(stream: Stream) -> None:
    while (data := await stream.read()) is not None:
        while data:
            written = await in_thread(os.write, 1, data)
            data = data[written:]


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    if not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
