"""Waits for a Machine, tells how it goes, and gives up when its conditions say why it can't."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable

from iri.keys import GUEST_READY, READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.conditions import Condition
from poollet.api.explanation import as_reported
from poollet.api.reasons import MachineReason
from poollet.api.restores import open_restore
from poollet.api.storage import BEING_MADE
from poollet.base.errors import Fatal, Transient
from poollet.client.doors import Door, door_of, explanation_behind
from poollet.client.session import Session
from poollet.kube.client import Scope
from poollet.kube.informer import watching

_WAITING = "Waiting"  # the runtime's reason, as for a pull
_ON_ITS_WAY = ("Running", "Shutdown", "Pending", "Terminating", "Leaving", "Migrating", _WAITING)
_HOLDING_BACK = (
    MachineReason.HOOK_FAILED,
    MachineReason.REWOUND,
    MachineReason.DUPLICATE_VM,
)
# In seconds, how long an obstacle must last. A class or an address that is new takes a moment.
_PATIENCE = 20.0
_PATIENCE_WITH_FAILURE = 2.0
_PATIENCE_WITH_SILENCE = 60.0


class Blocked(Fatal):
    """The Machine says why it does not get there."""


class TimedOut(Fatal):
    pass


def is_current(machine: Machine) -> bool:
    """Whether its status speaks of its present spec."""
    return machine.status.observed_generation >= machine.metadata.generation


def is_running(machine: Machine) -> bool:
    return is_current(machine) and machine.status.state == "Running"


def has_its_power(machine: Machine) -> bool:
    wanted = "Shutdown" if machine.spec.power == "Off" else "Running"
    return is_current(machine) and machine.status.state == wanted


def is_ready(machine: Machine) -> bool:
    return is_current(machine) and machine.is_ready


async def wait_until(
    session: Session, machine: Machine, reached: Callable[[Machine], bool], timeout: float
) -> Machine:
    async with contextlib.aclosing(_follow(session, machine, timeout)) as states:
        async for state in states:
            if reached(state):
                return state
    raise Fatal(f"{machine.name} was deleted meanwhile")


async def wait_until_gone(session: Session, machine: Machine, timeout: float) -> None:
    async for _ in _follow(session, machine, timeout):
        pass


async def _follow(
    session: Session, machine: Machine, timeout: float
) -> AsyncGenerator[Machine, None]:
    """Gives the Machine at each change, and each second, until it is gone."""
    changed = asyncio.Event()
    deadline = time.monotonic() + timeout
    door = None
    reason = ""
    since = time.monotonic()
    scope = Scope.only(machine.key)
    async with watching(session.kube, Machine, lambda _: changed.set(), scope) as watch:
        while (now := watch.get(machine.key)) and now.uid == machine.uid:
            changed.clear()
            yield now
            ready = conditions.find(now.status.conditions, READY)
            if ready and ready.reason != reason:
                reason = ready.reason
                since = time.monotonic()
            give_up_if_blocked(now, ready, lasting_for=time.monotonic() - since)
            news = _news_of(now, ready)
            is_fetching = now.status.state == "Pending" or open_restore(now)
            if ready and _waits_for_a_volume(ready):
                news = BEING_MADE
                deadline = time.monotonic() + timeout  # the controller has its own limit for a pull
            elif reason == _WAITING and is_fetching:
                with contextlib.suppress(Fatal, Transient, TimeoutError):  # it is only progress
                    door = door or await door_of(session, now, "explain")
                    news = await _pull_behind(door) or news
                deadline = time.monotonic() + timeout  # the host has its own limit for a pull
            session.news.progress(machine.name, news)
            if time.monotonic() > deadline:
                raise TimedOut(f"gave up on {machine.name} after {timeout:g} s: {news}")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await changed.wait()


def give_up_if_blocked(machine: Machine, ready: Condition | None, lasting_for: float) -> None:
    if not ready:
        if lasting_for > _PATIENCE_WITH_SILENCE:
            raise Blocked(f"{machine.name} does not start: {as_reported(machine).waits_for[0]}")
        return
    if _waits_for_a_volume(ready):
        return
    is_settled = machine.status.state in ("Running", "Shutdown") and not _fails_to_restore(ready)
    if ready.reason in _ON_ITS_WAY or (is_settled and not _holds_back(ready)):
        return
    has_failed = ready.reason.endswith("Failed") or ready.reason == MachineReason.REFUSED
    is_certain = has_failed and is_current(machine)
    if lasting_for > (_PATIENCE_WITH_FAILURE if is_certain else _PATIENCE):
        named = ready.message.startswith(f"{machine.name} ")
        raise Blocked(ready.message if named else f"{machine.name}: {ready.message}")


def _waits_for_a_volume(ready: Condition) -> bool:
    return ready.reason == MachineReason.VOLUME_NOT_READY and BEING_MADE in ready.message


def _fails_to_restore(ready: Condition) -> bool:
    """A Machine that is off says Shutdown meanwhile."""
    return ready.reason in ("FetchFailed", "RestoreFailed")


def _holds_back(ready: Condition) -> bool:
    return ready.reason in _HOLDING_BACK or ready.status == "Unknown"


def _news_of(machine: Machine, ready: Condition | None) -> str:
    probed = conditions.find(machine.status.conditions, GUEST_READY)
    if machine.status.state == "Running" and probed and probed.status != "True":
        return f"running, but {probed.message}"
    if ready and ready.message and (ready.reason in _ON_ITS_WAY or ready.status == "Unknown"):
        return ready.message
    return machine.status.state.lower() or "pending"


async def _pull_behind(door: Door) -> str:
    async with asyncio.timeout(2):
        explanation = await explanation_behind(door)
    for pull in explanation.operations:
        if pull.bytes_total:
            return f"pulling {pull.subject}: {pull.bytes_done * 10 // pull.bytes_total * 10}%"
        return f"pulling {pull.subject}"
    return ""
