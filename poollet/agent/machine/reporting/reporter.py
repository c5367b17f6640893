"""Tells what becomes of Machines: by their status, events, the log and a metric."""

import time
from collections.abc import Sequence

import prometheus_client as prometheus
import structlog

from poollet.agent.machine.reporting.problems import Problem
from poollet.api.compute import Machine, MachineStatus
from poollet.api.meta import Key
from poollet.kube.client import Kube
from poollet.kube.events import Recorder
from poollet.kube.informer import Change
from poollet.kube.writes import write_status

log = structlog.get_logger()

TIME_TO_RUNNING = prometheus.Histogram(
    "poollet_time_to_running_seconds",
    "From first seeing a new Machine to reporting it Running.",
    buckets=(0.5, 1, 2, 5, 15, 60, 300),
)

_MOST_REPORTED = 3  # the conditions have the others


class Reporter:
    """Writes a Machine's status, and records an event for each new problem."""

    def __init__(self, kube: Kube, events: Recorder) -> None:
        self._kube = kube
        self._events = events
        self._first_seen: dict[Key, float] = {}
        self._refusals: dict[Key, list[Problem]] = {}
        self._warned: dict[Key, Problem] = {}

    def saw(self, change: Change[Machine]) -> None:
        machine = change.subject
        if change.what != "present":
            self._refusals.pop(machine.key, None)
            self._warned.pop(machine.key, None)
        if change.what != "present" or machine.spec.power == "Off":
            self._first_seen.pop(machine.key, None)
        elif not change.before and not machine.status.machine_id:
            self._first_seen[machine.key] = time.monotonic()

    async def report(
        self, machine: Machine, status: MachineStatus, problems: Sequence[Problem]
    ) -> Machine:
        """Writes the status, and an event for each problem that the old status lacks."""
        self._warned.pop(machine.key, None)
        self._refusals.pop(machine.key, None)
        if refusals := [problem for problem in problems if problem.is_refusal]:
            self._refusals[machine.key] = refusals
        written = await write_status(self._kube, machine, status)
        if status.state == "Running" and machine.key in self._first_seen:
            TIME_TO_RUNNING.observe(time.monotonic() - self._first_seen.pop(machine.key))
        for problem in problems[:_MOST_REPORTED]:
            if not (problem.is_routine or _is_reported(problem, machine.status)):
                self._warn(machine, problem)
        return written

    def warn_once(self, machine: Machine, problem: Problem) -> None:
        """By an event alone, for a Machine whose status may be another's to write."""
        if self._warned.get(machine.key) != problem:
            self._warned[machine.key] = problem
            self._warn(machine, problem)

    def refusals(self, key: Key) -> list[Problem]:
        """What the runtime refused when the Machine was last reported."""
        return self._refusals.get(key, [])

    def _warn(self, machine: Machine, problem: Problem) -> None:
        log.warning(problem.message)
        self._events.record(machine, problem.reason, problem.message, warning=True)


def _is_reported(problem: Problem, status: MachineStatus) -> bool:
    start = problem.message[:500]  # a condition cuts a long message
    return any(start in each.message for each in status.conditions)
