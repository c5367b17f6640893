"""Shutting all guests down with the host."""

import asyncio
import contextlib
import time

from poollet.base.files import write_file
from poollet.runtime.domain.observed import State, carried_record
from poollet.runtime.host.boot import boot_id, halt_mark
from poollet.runtime.hypervisor import Guest, Hypervisor, LibvirtFailure
from poollet.runtime.options import RuntimeOptions


async def halt_guests(options: RuntimeOptions) -> tuple[int, int]:
    """Gives how many guests ran, and how many lost their power. It needs no running daemon."""
    for earlier in options.state_dir.glob("halted-*"):
        earlier.unlink()
    write_file(halt_mark(options.state_dir, boot_id()), b"")
    hypervisor = Hypervisor(options.full_libvirt_uri)
    ours = [
        hypervisor.guest(each.id)
        for each in await hypervisor.domains(besides=set())
        if each.active and carried_record(each.xml, str(options.state_dir))
    ]
    deadline = time.monotonic() + options.gc_vm_graceful_shutdown_timeout
    clean = await asyncio.gather(*(_shut_down(guest, deadline) for guest in ours))
    return len(ours), clean.count(False)


async def _shut_down(guest: Guest, deadline: float) -> bool:
    ask_at = 0.0
    while (now := time.monotonic()) < deadline:
        with contextlib.suppress(LibvirtFailure):
            seen = await guest.observe()
            if not seen.active:
                return True
            if seen.state is State.ASLEEP:
                await guest.wake_up()
            if now >= ask_at:
                ask_at = now + 2
                await guest.shut_down(by_agent=False)
        await asyncio.sleep(0.25)
    with contextlib.suppress(LibvirtFailure):
        await guest.cut_power()
    return False
