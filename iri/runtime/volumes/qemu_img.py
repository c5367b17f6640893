"""Runs qemu-img."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from iri.base.errors import Transient


async def qemu_img(
    *arguments: str | Path, pass_fds: Sequence[int] = (), deadline: float = 60
) -> bytes:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        "qemu-img", *arguments, stdout=pipe, stderr=pipe, pass_fds=pass_fds
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(), deadline)
    except TimeoutError:
        raise Transient(f"no answer within {deadline:g} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise Transient(errors.decode(errors="replace").strip().rpartition("': ")[2])
    return output
