"""poollet, but it stops itself before the Nth step that is listed here.

A test writes N into the file that $TRIPWIRE names. That file is gone once the process has stopped.
"""

import asyncio
import contextlib
import functools
import os
import pkgutil
import signal
from pathlib import Path

from poollet.cli import main

_STEPS = {
    "poollet.runtime.state.store.Store": "_write",
    "poollet.runtime.devices.volumes.disk_folder.DiskFolder": "record",
    "poollet.runtime.hypervisor.live_disks.LiveDisks": "freeze pause switch thaw start_merge pivot",
    "poollet.runtime.hypervisor.guest.Guest": "resume cut_power",
    "poollet.ceph.image.RbdImage": "add_snapshot roll_back remove_snapshot",
}


def _trip():
    wire = Path(os.environ["TRIPWIRE"])
    with contextlib.suppress(FileNotFoundError, ValueError):
        if left := int(wire.read_text()):
            wire.write_text(str(left - 1))
        else:
            wire.unlink()
            os.kill(os.getpid(), signal.SIGSTOP)


def _tripping(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        _trip()
        return function(*args, **kwargs)

    return call


async def _start_program(*command, start=asyncio.create_subprocess_exec, **options):
    process = await start(*command, **options)
    if "restic" in command:
        _trip()
    return process


if __name__ == "__main__":
    for owner, names in _STEPS.items():
        for name in names.split():
            kind = pkgutil.resolve_name(owner)
            setattr(kind, name, _tripping(getattr(kind, name)))
    asyncio.create_subprocess_exec = _start_program
    main()
