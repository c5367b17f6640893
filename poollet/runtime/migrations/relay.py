"""Carries QEMU's streams between its Unix sockets and the link. No QEMU listens on a network."""

import asyncio
import contextlib
import functools
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from poollet.base.errors import Transient
from poollet.base.files import make_dir, remove_dir
from poollet.base.tasks import first_of, in_thread
from poollet.runtime.hypervisor.migration import Sockets
from poollet.runtime.migrations.link import Link, LinkLost, Pace
from poollet.runtime.migrations.messages import Channel

# The one place where libvirt's AppArmor profile lets a QEMU make sockets of our choosing.
_UNDER_APPARMOR = Path("/run/libvirt/poollet")
_LONGEST_PATH = 107
_CHUNK = 1 << 20


@contextlib.asynccontextmanager
async def socket_places(
    state_dir: Path, machine_id: str, *, apparmor: bool
) -> AsyncIterator[Sockets]:
    """In a folder that QEMU's user can write to, and whose name nobody else knows."""
    parent = _UNDER_APPARMOR if apparmor else state_dir / "moves"
    ending = f".tunnelmigrate.dest.{machine_id}" if apparmor else ""
    folder = parent / secrets.token_hex(8)
    sockets = Sockets(folder / f"memory{ending}", folder / f"disks{ending}")
    if len(bytes(sockets.memory)) > _LONGEST_PATH:
        raise Transient("its --state-dir is too long a path for QEMU's sockets")
    await in_thread(make_dir, folder, 0o733)
    try:
        yield sockets
    finally:
        await in_thread(remove_dir, folder)


@contextlib.asynccontextmanager
async def taking_from_qemu(
    sockets: Sockets, dial: Callable[[Channel], Awaitable[Link]], pace: Pace
) -> AsyncIterator[None]:
    """On the source. libvirt connects once for the memory, and QEMU once for each disk."""
    carriers: set[asyncio.Task[None]] = set()

    async def carry(channel: Channel, qemu: Link) -> None:
        with contextlib.closing(qemu), contextlib.suppress(LinkLost):  # QEMU then fails
            await _join(qemu, await dial(channel), pace, "out", channel)

    def accept(
        channel: Channel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        carriers.add(asyncio.create_task(carry(channel, Link(reader, writer))))

    places: dict[Channel, Path] = {"memory": sockets.memory, "disks": sockets.disks}
    with contextlib.ExitStack() as stack:
        for channel, path in places.items():
            accept_here = functools.partial(accept, channel)
            server = await asyncio.start_unix_server(accept_here, path, limit=_CHUNK)
            stack.callback(server.close)
            await in_thread(path.chmod, 0o666)
        try:
            yield
        finally:
            for carrier in carriers:
                carrier.cancel()


async def give_to_qemu(link: Link, sockets: Sockets, channel: Channel, pace: Pace) -> None:
    """On the target."""
    path = sockets.memory if channel == "memory" else sockets.disks
    with contextlib.closing(link), contextlib.suppress(OSError):  # the source's QEMU then fails
        qemu = Link(*await asyncio.open_unix_connection(path, limit=_CHUNK))
        await _join(link, qemu, pace, "in", channel)


async def _join(near: Link, far: Link, pace: Pace, direction: str, channel: Channel) -> None:
    """Until either ends. The guest's data comes from `near`, and only answers go back."""

    async def forth() -> None:
        while data := await near.reader.read(_CHUNK):
            far.writer.write(data)
            await far.writer.drain()
            await pace.carry(len(data), direction, channel)

    async def back() -> None:
        while data := await far.reader.read(_CHUNK):
            near.writer.write(data)
            await near.writer.drain()

    with contextlib.closing(near), contextlib.closing(far), contextlib.suppress(OSError):
        await first_of(forth(), back())
