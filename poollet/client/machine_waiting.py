"""Waits for a Machine. Its reasons tell whether it is on its way, or blocked."""

import asyncio
import contextlib
from collections.abc import Callable

from iri.keys import GUEST_READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.reasons import MachineReason
from poollet.base.errors import Fatal, Transient
from poollet.client.guest.subresources import explanation_behind, subresource_of
from poollet.client.session import Session
from poollet.client.waiting import FOR_THE_CONTROLLER, Deleted, Pending, follow

_WAITING = "Waiting"  # the runtime's reason, as for a pull
_ON_ITS_WAY = ("Running", "Shutdown", "Pending", "Terminating", "Leaving", "Migrating", _WAITING)
_HOLDING_BACK = (
    MachineReason.HOOK_FAILED,
    MachineReason.STALE_SPEC,
    MachineReason.DUPLICATE_VM,
    "RestoreFailed",  # a Machine that is off says Shutdown meanwhile
)
# In seconds, how long an obstacle must last. A class or an address that is new takes a moment.
_FOR_AN_OBSTACLE = 20.0
_FOR_A_FAILURE = 2.0


def is_running(machine: Machine) -> bool:
    return machine.is_current and machine.status.state == "Running"


def is_ready(machine: Machine) -> bool:
    return machine.is_current and machine.is_ready


async def wait_until(
    session: Session, machine: Machine, reached: Callable[[Machine], bool], timeout: float
) -> Machine:
    async def check(now: Machine) -> Pending | None:
        if reached(now):
            return None
        pending = pending_of(now)
        if pending.reason == _WAITING and not pending.is_timed:
            return pending._replace(message=await _pull_of(session, now) or pending.message)
        return pending

    return await follow(session, machine, check, timeout)


async def wait_until_gone(session: Session, machine: Machine, timeout: float) -> None:
    with contextlib.suppress(Deleted):
        await wait_until(session, machine, lambda _: False, timeout)


def pending_of(machine: Machine) -> Pending:
    """For a Machine that is not yet as it is wanted."""
    ready = machine.ready
    state = machine.status.state
    if not ready.status:
        reader = f"the agent of pool {machine.pool}" if machine.pool else "the scheduler"
        reported = (each.message for each in machine.status.conditions if each.message)
        return Pending(next(reported, f"waiting for {reader}"), limit=FOR_THE_CONTROLLER)
    if ready.reason == MachineReason.VOLUME_BEING_MADE or (ready.reason, state) == (
        _WAITING,
        "Pending",
    ):
        return Pending(ready.message, ready.reason, is_timed=False)
    holds_back = ready.reason in _HOLDING_BACK or ready.status == "Unknown"
    if ready.reason in _ON_ITS_WAY or (state in ("Running", "Shutdown") and not holds_back):
        return Pending(_progress_of(machine), ready.reason)
    has_failed = ready.reason.endswith("Failed") or ready.reason == MachineReason.REFUSED
    limit = _FOR_A_FAILURE if has_failed and machine.is_current else _FOR_AN_OBSTACLE
    return Pending(ready.message, ready.reason, limit)


def _progress_of(machine: Machine) -> str:
    probed = conditions.find(machine.status.conditions, GUEST_READY)
    if machine.status.state == "Running" and probed and probed.status != "True":
        return f"running, but {probed.message}"
    if machine.ready.message and machine.ready.reason in _ON_ITS_WAY:
        return machine.ready.message
    return machine.status.state.lower() or "pending"


async def _pull_of(session: Session, machine: Machine) -> str:
    with contextlib.suppress(Fatal, Transient, TimeoutError):  # it is only progress
        async with asyncio.timeout(2):
            explanation = await explanation_behind(
                await subresource_of(session, machine, "explain")
            )
        for pull in explanation.operations:
            if pull.bytes_total:
                return f"pulling {pull.subject}: {pull.bytes_done * 10 // pull.bytes_total * 10}%"
            return f"pulling {pull.subject}"
    return ""
