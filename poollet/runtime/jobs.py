"""The one runner of work that takes too long for the loop to wait.

Nothing here is stored. After a crash, a VM's record or the agent asks for the same work again.
"""

import asyncio
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from poollet.base.tasks import cancel

_WAIT_IN_THE_STEP = 1.0  # seconds


class Waiter(NamedTuple):
    """A VM that is woken when a job ends."""

    machine_id: str
    device: str = ""


@dataclass(eq=False)
class Job:
    """One piece of long work. It notes its progress here."""

    kind: str
    subject: str
    waiters: set[Waiter] = field(default_factory=set)
    bytes_done: int = 0
    bytes_total: int = 0
    problem: str = ""  # of the last attempt. It stays during the next, so a condition is steady
    task: asyncio.Task[None] = field(init=False)

    @property
    def id(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self.kind}:{self.subject}"))


Work = Callable[[Job], Coroutine[Any, Any, None]]


class Jobs:
    """Runs one job at a time for each kind and subject. `wake` takes a VM's ID."""

    def __init__(self, wake: Callable[[str], None]) -> None:
        self.wake = wake
        self._running: dict[tuple[str, str], Job] = {}
        self._of_steps: dict[str, Job] = {}  # by VM, until the step has taken the result

    def start(self, kind: str, subject: str, work: Work) -> Job:
        """Gives the job, which may be under way already."""
        if job := self.find(kind, subject):
            return job
        job = self._running[kind, subject] = Job(kind, subject)
        job.task = asyncio.create_task(work(job))
        job.task.add_done_callback(lambda _: self._ended(job))
        return job

    def find(self, kind: str, subject: str) -> Job | None:
        job = self._running.get((kind, subject))
        return job if job and not job.task.done() else None

    def stop(self, job: Job) -> None:
        self._forget(job)
        cancel(job.task)

    def awaited_by(self, machine_id: str) -> list[Job]:
        jobs = self._running.values()
        return [job for job in jobs if any(each.machine_id == machine_id for each in job.waiters)]

    def wake_waiters(self, job: Job) -> None:
        for waiter in job.waiters:
            self.wake(waiter.machine_id)

    async def is_done(self, machine_id: str, kind: str, subject: str, work: Work) -> bool:
        """For a step, which calls this until it is so. It raises the job's failure.

        A VM has one such job at a time, so any other is cancelled first.
        """
        job = self.of_step(machine_id)
        if not job or (job.kind, job.subject) != (kind, subject):
            await self.cancel_step(machine_id)
            job = self._of_steps[machine_id] = self.start(kind, subject, work)
            await asyncio.wait([job.task], timeout=_WAIT_IN_THE_STEP)
            job.waiters.add(Waiter(machine_id))
        if not job.task.done():
            return False
        self._of_steps.pop(machine_id).task.result()
        return True

    def of_step(self, machine_id: str) -> Job | None:
        return self._of_steps.get(machine_id)

    async def cancel_step(self, machine_id: str) -> None:
        if job := self._of_steps.pop(machine_id, None):
            self.stop(job)
            await asyncio.gather(job.task, return_exceptions=True)

    def _ended(self, job: Job) -> None:
        self._forget(job)
        self.wake_waiters(job)

    def _forget(self, job: Job) -> None:
        if self._running.get((job.kind, job.subject)) is job:
            del self._running[job.kind, job.subject]
