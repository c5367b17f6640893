"""Work of a step that takes too long for the loop to wait. A VM has one such job at a time."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.tasks import Job, cancel

_WAIT_IN_THE_STEP = 1.0  # seconds


@dataclass
class Tally:
    bytes_done: int = 0
    bytes_total: int = 0


@dataclass
class _Running:
    name: str
    task: asyncio.Task[None]
    tally: Tally = field(default_factory=Tally)


class Jobs:
    """Nothing here is stored. After a crash, the record leads to the same step again."""

    def __init__(self, wake: Callable[[str], None]) -> None:
        self.wake = wake
        self._running: dict[str, _Running] = {}
        self.targets: dict[str, extension.Target] = {}  # by VM, where its restore fetches from

    async def is_done(self, machine_id: str, name: str, start: Callable[[Tally], Job]) -> bool:
        """Starts the job unless it runs, and raises its failure. Its end wakes the VM."""
        if self.name_of(machine_id) != name:
            await self.cancel(machine_id)
            tally = Tally()
            task = asyncio.create_task(start(tally))
            self._running[machine_id] = _Running(name, task, tally)
            await asyncio.wait([task], timeout=_WAIT_IN_THE_STEP)
            if not task.done():
                task.add_done_callback(lambda _: self.wake(machine_id))
        if not self._running[machine_id].task.done():
            return False
        self._running.pop(machine_id).task.result()
        return True

    def give_target(self, machine_id: str, target: extension.Target) -> None:
        self.targets[machine_id] = target
        self.wake(machine_id)

    def name_of(self, machine_id: str) -> str:
        return self._running[machine_id].name if machine_id in self._running else ""

    def tally_of(self, machine_id: str) -> Tally:
        return self._running[machine_id].tally if machine_id in self._running else Tally()

    async def cancel(self, machine_id: str) -> None:
        if running := self._running.pop(machine_id, None):
            cancel(running.task)
            await asyncio.gather(running.task, return_exceptions=True)
