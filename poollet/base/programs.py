"""Runs a program to its end."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from poollet.base.errors import Transient

# This poollet. Without -P, a folder of that name in the working directory would be run instead.
POOLLET = (sys.executable, "-P", "-m", "poollet")
_TO_CLEAN_UP = 5  # seconds


class ProgramFailed(Transient):
    """It ended with a status other than 0."""

    def __init__(self, message: str, status: int, output: bytes) -> None:
        super().__init__(message)
        self.status = status
        self.output = output


async def output_of(
    *command: str | Path,
    given: bytes = b"",
    pass_fds: Sequence[int] = (),
    environment: Mapping[str, str] | None = None,
    at_terminal: bool = False,
    deadline: float = 60,
) -> bytes:
    """A failure is raised with what the program said. `at_terminal` lets it ask the user."""
    pipe = asyncio.subprocess.PIPE
    dialogue = None if at_terminal else pipe
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=dialogue,
            stdout=pipe,
            stderr=dialogue,
            pass_fds=pass_fds,
            env=environment,
        )
    except FileNotFoundError:
        raise Transient(f"{command[0]} is not installed") from None
    except OSError as error:
        raise Transient(f"{command[0]} can't be run: {error.strerror}") from None
    try:
        async with asyncio.timeout(deadline):
            output, errors = await process.communicate(None if at_terminal else given)
    except TimeoutError:
        raise Transient(f"no answer within {deadline:g} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        printed = (errors or b"").decode(errors="replace").strip()[-1000:]
        message = printed or f"it ended with status {process.returncode}"
        raise ProgramFailed(message, process.returncode, output)
    return output


async def interrupt(process: asyncio.subprocess.Process) -> None:
    """Ends it as Ctrl-C would, and kills it if that takes too long."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            process.send_signal(signal.SIGINT)
            async with asyncio.timeout(_TO_CLEAN_UP):
                await process.wait()
        with contextlib.suppress(ProcessLookupError):
            process.kill()
