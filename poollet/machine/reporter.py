"""Tells what becomes of Machines: by their status, events, the log and a metric."""

import time
from collections.abc import Sequence

import prometheus_client as prometheus
import structlog

from poollet.api.compute import Machine, MachineStatus
from poollet.api.meta import Key
from poollet.kube.client import Kube
from poollet.kube.events import Recorder
from poollet.kube.informer import Change
from poollet.kube.writes import write_status
from poollet.machine.problems import Problem, is_news

log = structlog.get_logger()

TIME_TO_RUNNING = prometheus.Histogram(
    "poollet_time_to_running_seconds",
    "From first seeing a new Machine to reporting it Running.",
    buckets=(0.5, 1, 2, 5, 15, 60, 300),
)

_MOST_TOLD = 3  # the conditions have the others


class Reporter:
    def __init__(self, kube: Kube, events: Recorder) -> None:
        self._kube = kube
        self._events = events
        self._first_seen: dict[Key, float] = {}

    def saw(self, change: Change[Machine]) -> None:
        machine = change.subject
        if change.what != "present" or machine.spec.power == "Off":
            self._first_seen.pop(machine.key, None)
        elif not change.before and not machine.status.machine_id:
            self._first_seen[machine.key] = time.monotonic()

    async def report(
        self, machine: Machine, status: MachineStatus, problems: Sequence[Problem]
    ) -> None:
        await write_status(self._kube, machine, status)
        if status.state == "Running" and (since := self._first_seen.pop(machine.key, None)):
            TIME_TO_RUNNING.observe(time.monotonic() - since)
        for problem in problems[:_MOST_TOLD]:
            if is_news(problem, machine.status):
                self.warn(machine, problem)

    def warn(self, machine: Machine, problem: Problem) -> None:
        log.warning(problem.message)
        self._events.record(machine, problem.reason, problem.message, warning=True)
