"""Starts, stops, restarts and deletes a Machine. A `timeout` of None waits for nothing."""

import contextlib
import datetime
from collections.abc import Iterable, Sequence

from poollet.api.compute import RESTART, RESTARTED, Machine
from poollet.api.meta import timestamp
from poollet.api.reasons import MachineReason
from poollet.api.trash import PROTECTED
from poollet.base.errors import Fatal
from poollet.client.machine_waiting import is_running, pending_of, wait_until, wait_until_gone
from poollet.client.session import Session
from poollet.client.waiting import Blocked, Pending, follow
from poollet.kube.errors import Denied

_TIME_TO_ANSWER = 10.0  # seconds


async def start(session: Session, machine: Machine, timeout: float | None) -> None:
    machine = await session.edit(machine, {"spec": {"power": "On"}})
    if timeout:
        await wait_until(session, machine, is_running, timeout)


async def stop(session: Session, machine: Machine, timeout: float | None) -> None:
    machine = await session.edit(machine, {"spec": {"power": "Off"}})
    if timeout:
        await wait_until(session, machine, lambda now: now.is_off, timeout)


async def restart(session: Session, machine: Machine, timeout: float | None) -> None:
    """A Machine that is off is started."""
    _require_discs(machine)
    request = later_than(machine.metadata.annotations.get(key, "") for key in (RESTART, RESTARTED))

    async def check(now: Machine) -> Pending | None:
        _require_discs(now)
        annotations = now.metadata.annotations
        # Someone else's later request does as well as ours.
        if annotations.get(RESTARTED) == annotations.get(RESTART) and is_running(now):
            return None
        if now.ready.reason == MachineReason.RESTART_REFUSED:  # it may be of an earlier request
            return Pending(now.ready.message, now.ready.reason, _TIME_TO_ANSWER)
        return pending_of(now)

    patch = {"metadata": {"annotations": {RESTART: request}}, "spec": {"power": "On"}}
    machine = await session.edit(machine, patch)
    if timeout:
        await follow(session, machine, check, timeout)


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
    ready = machine.ready
    if ready.status == "True" and ready.reason == "PrepareFailed":
        raise Blocked(f"{machine.name} runs on, since it could not start again: {ready.message}")


def later_than(requests: Iterable[str]) -> str:
    """Now, unless the clock of whoever asked last was ahead of ours."""
    now = datetime.datetime.now(datetime.UTC)
    for earlier in requests:
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            now = max(now, datetime.datetime.fromisoformat(earlier) + datetime.timedelta(seconds=1))
    return timestamp(now, "microseconds")
