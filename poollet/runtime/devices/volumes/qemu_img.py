"""Runs qemu-img."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from poollet.base.errors import Transient
from poollet.base.programs import output_of


async def qemu_img(
    *arguments: str | Path, pass_fds: Sequence[int] = (), deadline: float = 60
) -> bytes:
    try:
        return await output_of("qemu-img", *arguments, pass_fds=pass_fds, deadline=deadline)
    except Transient as error:
        raise Transient(str(error).rpartition("': ")[2]) from None  # less the file's long name


def qemu_img_blocking(*arguments: str | Path) -> bytes:
    """The same, for code that runs in a thread."""
    return asyncio.run(qemu_img(*arguments))
