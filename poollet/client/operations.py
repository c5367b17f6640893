"""Makes an operation's object, and follows it. The daemons do the work, and clean up after it."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from poollet.api.meta import Key, Object, ObjectMeta
from poollet.api.operations.operation import Operation
from poollet.base.errors import Fatal, Transient
from poollet.client.session import Session
from poollet.client.waiting import FOR_THE_CONTROLLER, Pending, follow
from poollet.kube.client import named

T = TypeVar("T", bound=Operation)


def metadata_for(subject: Key, *owners: Object) -> ObjectMeta:
    name = f"{subject.name[:200].rstrip('.-')}-{secrets.token_hex(3)}"
    return named(Key(subject.namespace, name), owner_references=[o.as_owner() for o in owners])


async def until_over(
    session: Session,
    operation: T,
    name: str,
    progress: Callable[[T], Awaitable[Pending]],
    timeout: float | None = None,
) -> T:
    async def check(now: T) -> Pending | None:
        if not now.status.phase:
            return Pending("waiting for the controller", limit=FOR_THE_CONTROLLER)
        return None if now.is_over else await progress(now)

    return await follow(session, operation, check, timeout, name)


@contextlib.asynccontextmanager
async def cancelled_on_failure(session: Session, subject: Object) -> AsyncIterator[None]:
    """Deletes the object after Ctrl-C too. What is given up must not come later as a surprise."""
    try:
        yield
    except (Fatal, Transient, asyncio.CancelledError) as cause:
        try:
            await session.kube.delete(subject)
            if isinstance(cause, asyncio.CancelledError):
                session.progress.print(f"{subject} is deleted again")
        except Transient as error:
            session.progress.print(f"{subject} goes on, as deleting it failed: {error}")
        raise
