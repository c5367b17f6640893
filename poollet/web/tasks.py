"""Commands that the console runs for a user. They belong to the server, and so outlive a tab."""

import asyncio
import contextlib
import os
import secrets
import shlex
import signal
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from poollet.api.meta import timestamp
from poollet.base.errors import Fatal
from poollet.base.programs import POOLLET
from poollet.base.tasks import in_thread
from poollet.web.actions import Invocation

_MOST_RUNNING = 8
_MOST_KEPT = 50
_MOST_LINES = 200
_PROMPT = " [y/N]:"
_FOR_AN_ANSWER = 600.0  # seconds
_GOES_ON = "only the wait has ended: what was already asked for goes on"


class Task(Struct, rename="camel"):
    """One command, as the browser sees it."""

    id: str
    command: str
    started: str
    state: Literal["running", "succeeded", "failed", "declined", "interrupted"] = "running"
    progress: list[str] = []  # its standard error
    output: str = ""
    question: str = ""  # which it waits for an answer to


class Tasks:
    """Those of one user. The `listeners` hear of each change."""

    def __init__(self) -> None:
        self.all: dict[str, Task] = {}
        self.listeners: set[Callable[[], None]] = set()
        self._running: dict[str, _Run] = {}

    def start(self, invocation: Invocation, environment: Mapping[str, str]) -> Task:
        if len(self._running) >= _MOST_RUNNING:
            raise Fatal(f"{_MOST_RUNNING} tasks are running: wait for one, or cancel it")
        command = shlex.join(["poollet", *invocation.arguments])
        task = Task(secrets.token_hex(8), command, timestamp())
        for old in [each for each in self.all if each not in self._running][:-_MOST_KEPT]:
            del self.all[old]
        self.all[task.id] = task
        run = self._running[task.id] = _Run(task, invocation, environment, self._notify)
        run.job.add_done_callback(lambda _: self._running.pop(task.id))
        self._notify()
        return task

    async def result_of(self, task: Task) -> Task:
        """For one that only shows something, and is not kept."""
        await asyncio.shield(self._running[task.id].job)
        del self.all[task.id]
        self._notify()
        return task

    def answer(self, task_id: str, *, yes: bool) -> None:
        if run := self._running.get(task_id):
            run.answer(yes=yes)

    def cancel(self, task_id: str) -> None:
        if run := self._running.get(task_id):
            run.interrupt()

    def _notify(self) -> None:
        for listener in list(self.listeners):
            listener()


class _Run:
    """Its standard input is a terminal, so the command itself asks before it destroys data."""

    def __init__(
        self,
        task: Task,
        invocation: Invocation,
        environment: Mapping[str, str],
        changed: Callable[[], None],
    ) -> None:
        self._task = task
        self._changed = changed
        self._on_failure: Literal["failed", "declined", "interrupted"] = "failed"
        self._process: asyncio.subprocess.Process | None = None
        self._keyboard, self._terminal = os.openpty()
        self.job = asyncio.create_task(self._run(invocation, environment))

    def answer(self, *, yes: bool) -> None:
        if self._task.question:
            self._task.question = ""
            self._on_failure = "failed" if yes else "declined"
            os.write(self._keyboard, b"y\n" if yes else b"n\n")
            self._changed()

    def interrupt(self) -> None:
        """As Ctrl-C does. A command that then takes anything back says so."""
        if self._task.question:
            self.answer(yes=False)
            return
        if self._on_failure != "interrupted":
            self._on_failure = "interrupted"
            self._task.progress.clear()
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGTERM)

    async def _run(self, invocation: Invocation, environment: Mapping[str, str]) -> None:
        task = self._task
        try:
            with tempfile.TemporaryDirectory() as folder:
                for name, text in invocation.files.items():
                    await in_thread(Path(folder, name).write_bytes, text.encode())
                status = await self._run_in(folder, invocation.arguments, environment)
        except OSError as error:
            task.progress.append(f"it can't be run: {error.strerror}")
            status = 1
        finally:
            task.question = ""
            os.close(self._keyboard)
            os.close(self._terminal)
        task.state = self._on_failure if status else "succeeded"
        if task.state == "interrupted" and not task.progress:
            task.progress.append(_GOES_ON)
        self._changed()

    async def _run_in(
        self, folder: str, arguments: list[str], environment: Mapping[str, str]
    ) -> int:
        process = self._process = await asyncio.create_subprocess_exec(
            *POOLLET,
            *arguments,
            f"--config={os.devnull}",
            stdin=self._terminal,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=folder,
            env=environment,
            start_new_session=True,  # the end of `poollet ui` cancels nothing
        )
        assert process.stdout
        assert process.stderr
        if self._on_failure == "interrupted":
            self.interrupt()
        output, _ = await asyncio.gather(process.stdout.read(), self._follow(process.stderr))
        self._task.output = output.decode(errors="replace").strip()
        return await process.wait()

    async def _follow(self, errors: asyncio.StreamReader) -> None:
        task = self._task
        rest = b""
        while data := await errors.read(1 << 16):
            *lines, rest = (rest + data).split(b"\n")
            said = (line.decode(errors="replace").strip() for line in lines)
            task.progress += [line.removeprefix("poollet: ") for line in said if line]
            del task.progress[:-_MOST_LINES]
            if (last := rest.decode(errors="replace").rstrip()).endswith(_PROMPT):
                task.question, rest = last.removesuffix(_PROMPT), b""
                asyncio.get_running_loop().call_later(
                    _FOR_AN_ANSWER, lambda: self.answer(yes=False)
                )
            self._changed()
