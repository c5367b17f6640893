"""Runs a program to its end."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from iri.base.errors import Transient


async def output_of(
    *command: str | Path, given: bytes = b"", pass_fds: Sequence[int] = (), deadline: float = 60
) -> bytes:
    """A failure is raised with what the program said."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=pass_fds
        )
    except FileNotFoundError:
        raise Transient(f"{command[0]} is not installed") from None
    try:
        async with asyncio.timeout(deadline):
            output, errors = await process.communicate(given)
    except TimeoutError:
        raise Transient(f"no answer within {deadline:g} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise Transient(errors.decode(errors="replace").strip()[-1000:])
    return output
