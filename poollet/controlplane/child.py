"""Programs that run for as long as we do, and no longer."""

import asyncio
import contextlib
import os
import signal
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import structlog

from poollet.base.errors import Fatal
from poollet.base.programs import POOLLET
from poollet.base.tasks import background, in_thread

log = structlog.get_logger()

_START_DEADLINE = 120
_LARGEST_LOG = 16 << 20


@dataclass
class Child:
    """One such program, which is started again if it ends."""

    command: Sequence[str | Path]
    log_file: Path
    environment: Mapping[str, str] | None = None
    grace: float = 0  # between SIGTERM and SIGKILL
    process: asyncio.subprocess.Process | None = None
    before_start: Callable[[], Awaitable[None]] | None = None

    @contextlib.asynccontextmanager
    async def running(
        self, is_ready: Callable[[], Awaitable[bool]] | None = None, *, restart: bool = False
    ) -> AsyncIterator[None]:
        """Enters once it is ready, and fails if it ends before that."""
        self.log_file.write_bytes(b"")
        try:
            process = await self._start()
            deadline = time.monotonic() + _START_DEADLINE
            while is_ready and not await is_ready():
                if process.returncode is not None or time.monotonic() > deadline:
                    raise self._failure("did not start")
                await asyncio.sleep(0.05)
            async with background(self._supervise(process, restart=restart)):
                yield
        finally:
            await self._stop()

    def restart(self) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()

    async def _start(self) -> asyncio.subprocess.Process:
        if self.before_start:
            await self.before_start()
        with await in_thread(lambda: self.log_file.open("ab")) as output:
            self.process = await asyncio.create_subprocess_exec(
                *("setpriv", "--pdeathsig", "TERM" if self.grace > 1 else "KILL"),
                *self.command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self.environment,
                start_new_session=True,  # Ctrl-C is ours to handle, in the right order
            )
        return self.process

    async def _supervise(self, process: asyncio.subprocess.Process, *, restart: bool) -> None:
        while True:
            try:
                async with asyncio.timeout(60):
                    await process.wait()
            except TimeoutError:
                await in_thread(self._empty_log_if_large)
                continue
            if not restart:
                raise await in_thread(self._failure, "ended")
            log.warning(str(await in_thread(self._failure, "ended, and is started again")))
            await asyncio.sleep(1)
            process = await self._start()

    async def _stop(self) -> None:
        if process := self.process:
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGTERM)
            # In a cancelled task, Python 3.11.2's `timeout` would raise past the kill.
            await asyncio.wait([asyncio.create_task(process.wait())], timeout=self.grace)
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    def _empty_log_if_large(self) -> None:
        if self.log_file.stat().st_size > _LARGEST_LOG:
            self.log_file.write_bytes(b"")

    def _failure(self, what: str) -> Fatal:
        last_line = self.log_file.read_text(errors="replace").strip().rpartition("\n")[2]
        return Fatal(f"{self.log_file.stem} {what}: {last_line[-400:]}")


def own_command(log_file: Path, *arguments: str, grace: float = 0) -> Child:
    """Another poollet, which takes no option from our file or environment."""
    ours = "POOLLET_", "IRI_", "NOTIFY_SOCKET", "WATCHDOG_"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command = [*POOLLET, *arguments, f"--config={os.devnull}"]
    return Child(command, log_file, environment, grace)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]
