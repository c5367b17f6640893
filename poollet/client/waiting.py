"""The one wait loop: it shows progress, and gives up by reasons, never by a message's text."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from poollet.api.meta import Object
from poollet.base.errors import Fatal
from poollet.client.session import Session
from poollet.kube.client import Scope
from poollet.kube.informer import watching

T = TypeVar("T", bound=Object)
FOR_THE_CONTROLLER = 60.0  # seconds until it has taken up what is new
# Seconds between looks, without a watch and with one.
_POLL = 0.2
_POLL_WITH_WATCH = 1.0


class Pending(NamedTuple):
    """Why a wait goes on."""

    message: str
    reason: str = ""
    limit: float | None = None  # the seconds for which that reason may last
    is_timed: bool = True  # not for work that has a limit of its own, such as a download


class Blocked(Fatal):
    """An object says why it does not get there."""


class TimedOut(Fatal):
    """The user's timeout has passed."""


class Deleted(Fatal):
    """The object that was waited for is gone."""


async def wait(
    session: Session,
    name: str,
    check: Callable[[], Awaitable[Pending | None]],
    timeout: float | None,
    changed: asyncio.Event | None = None,
) -> None:
    """Until `check` gives None. It is asked again when `changed` is set, and now and then."""
    period = _POLL_WITH_WATCH if changed else _POLL
    changed = changed or asyncio.Event()
    timed_since = reason_since = time.monotonic()
    reason = ""
    while pending := await check():
        now = time.monotonic()
        if pending.reason != reason:
            reason, reason_since = pending.reason, now
        if pending.limit is not None and now - reason_since > pending.limit:
            is_named = pending.message.startswith(f"{name} ")
            raise Blocked(pending.message if is_named else f"{name}: {pending.message}")
        if not pending.is_timed:
            timed_since = now
        if timeout and now - timed_since > timeout:
            raise TimedOut(f"gave up on {name} after {timeout:g} s: {pending.message}")
        session.progress.update(name, pending.message)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(period):
                await changed.wait()
        changed.clear()


async def follow(
    session: Session,
    subject: T,
    check: Callable[[T], Awaitable[Pending | None]],
    timeout: float | None,
    name: str = "",
) -> T:
    """`wait`, for one object that is watched. Gives it as it is at the end."""
    changed = asyncio.Event()
    latest = subject

    async def check_latest() -> Pending | None:
        nonlocal latest
        now = watch.get(subject.key)
        if not now or now.uid != subject.uid:
            raise Deleted(f"{subject.name} was deleted meanwhile")
        latest = now
        return await check(now)

    scope = Scope.only(subject.key)
    async with watching(session.kube, type(subject), lambda _: changed.set(), scope) as watch:
        await wait(session, name or subject.name, check_latest, timeout, changed)
    return latest
