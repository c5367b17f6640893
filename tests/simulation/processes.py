"""Programs that crash and are started again, all on one event loop."""

import asyncio
import contextvars

current = contextvars.ContextVar("process", default=None)


class Crash(BaseException):
    pass


def note_owner(loop, coroutine, **options):
    """A task factory: each task belongs to the process that made it."""
    task = asyncio.Task(coroutine, loop=loop, **options)
    if process := current.get():
        process.tasks.add(task)
        task.add_done_callback(process.tasks.discard)
    return task


class Process:
    def __init__(self, main, bugs, on_end=lambda: None):
        self._main, self._bugs, self._on_end = main, bugs, on_end
        self.tasks = set()
        self.life = 0
        self.dead = asyncio.Event()
        self.may_start = asyncio.Event()
        self.may_start.set()

    async def keep_running(self):
        while True:
            await self.may_start.wait()
            self.dead.clear()
            owned = current.set(self)
            self.tasks.add(asyncio.create_task(self._run()))
            current.reset(owned)
            await self.dead.wait()
            await self.end()

    async def end(self):
        self.dead.set()
        self.life += 1
        while tasks := [task for task in self.tasks if not task.done()]:
            for task in tasks:
                task.cancel()
            await asyncio.sleep(0)
        self._on_end()

    async def _run(self):
        try:
            await self._main()
        except Exception as error:
            if not self.dead.is_set():
                self._bugs.append(repr(error))
