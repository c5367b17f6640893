"""Starts, stops, restarts and deletes a Machine. A `timeout` of None waits for nothing."""

import contextlib
import datetime
import time
from collections.abc import Iterable, Sequence

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import RESTART, RESTARTED, Machine
from poollet.api.meta import timestamp
from poollet.api.reasons import MachineReason
from poollet.api.trash import PROTECTED
from poollet.base.errors import Fatal
from poollet.client.session import Session
from poollet.client.waiting import Blocked, is_current, is_running, wait_until, wait_until_gone
from poollet.kube.errors import Denied

_TIME_TO_ANSWER = 10.0  # seconds


async def start(session: Session, machine: Machine, timeout: float | None) -> None:
    machine = await session.edit(machine, {"spec": {"power": "On"}})
    if timeout:
        await wait_until(session, machine, is_running, timeout)


async def stop(session: Session, machine: Machine, timeout: float | None) -> None:
    def is_off(now: Machine) -> bool:
        has_no_vm = not now.pool or (is_current(now) and not now.status.machine_id)
        return has_no_vm or (is_current(now) and now.status.state == "Shutdown")

    machine = await session.edit(machine, {"spec": {"power": "Off"}})
    if timeout:
        await wait_until(session, machine, is_off, timeout)


async def restart(session: Session, machine: Machine, timeout: float | None) -> None:
    """A Machine that is off is started."""
    _require_discs(machine)
    request = later_than(machine.metadata.annotations.get(key, "") for key in (RESTART, RESTARTED))
    answered_by = time.monotonic() + _TIME_TO_ANSWER

    def has_restarted(now: Machine) -> bool:
        _require_discs(now)
        ready = conditions.find(now.status.conditions, READY)
        is_refused = ready is not None and ready.reason == MachineReason.RESTART_REFUSED
        if ready and is_refused and time.monotonic() > answered_by:  # and not an earlier request
            raise Blocked(ready.message)
        annotations = now.metadata.annotations
        # Someone else's later request does as well as ours.
        return annotations.get(RESTARTED) == annotations.get(RESTART) and is_running(now)

    patch = {"metadata": {"annotations": {RESTART: request}}, "spec": {"power": "On"}}
    machine = await session.edit(machine, patch)
    if timeout:
        await wait_until(session, machine, has_restarted, timeout)


async def delete(
    session: Session, machine: Machine, timeout: float | None, marks: Sequence[str] = ()
) -> None:
    """`marks` are annotations that tell its fleet or its host how."""
    if marks:
        await session.kube.delete(machine, dry_run=True)  # or they could stay for a later deletion
        await session.edit(machine, {"metadata": {"annotations": dict.fromkeys(marks, "true")}})
    await session.kube.delete(machine)
    if timeout:
        await wait_until_gone(session, machine, timeout)


async def set_protection(session: Session, machine: Machine, *, is_protected: bool) -> None:
    label = {PROTECTED: "true" if is_protected else None}
    await session.edit(machine, {"metadata": {"labels": label}})
    if is_protected:
        with contextlib.suppress(Denied):
            await session.kube.delete(machine, dry_run=True)
            raise Fatal(
                f"the API would still delete {machine.name}: apply `poollet manifests rbac`, "
                "which has the policy"
            )


def _require_discs(machine: Machine) -> None:
    """Its host stops no guest for a restart while a CD-ROM's image can't be had."""
    ready = conditions.find(machine.status.conditions, READY)
    if ready and ready.status == "True" and ready.reason == "PrepareFailed":
        raise Blocked(f"{machine.name} runs on, since it could not start again: {ready.message}")


def later_than(requests: Iterable[str]) -> str:
    """Now, unless the clock of whoever asked last was ahead of ours."""
    now = datetime.datetime.now(datetime.UTC)
    for earlier in requests:
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            now = max(now, datetime.datetime.fromisoformat(earlier) + datetime.timedelta(seconds=1))
    return timestamp(now, "microseconds")
