"""Moves a Machine by a MachineMigration, and follows that."""

import asyncio
import dataclasses
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.meta import ObjectMeta, Ref
from poollet.api.migrations import NOT_UNDER_IRONCORE, MachineMigration, MigrationSpec
from poollet.api.reasons import MigrationReason
from poollet.base.errors import Fatal
from poollet.client.news import Silence
from poollet.client.session import Session
from poollet.client.waiting import has_its_power, wait_until
from poollet.kube.client import Scope
from poollet.kube.informer import Change, watching

Listener = Callable[[MachineMigration], None]

# In seconds.
_FOR_THE_CONTROLLER = 60
_FOR_THE_NEW_AGENT = 120


class NotMoved(Fatal):
    """The Machine is where it was."""


class Wish(NamedTuple):
    pool: str = ""
    cold: bool = False
    dry_run: bool = False
    from_pool: str = ""


async def require_own_control_plane(session: Session) -> None:
    if await session.is_under_ironcore():
        raise Fatal(f"no Machine can move here: {NOT_UNDER_IRONCORE}")


async def order(
    session: Session, machine: Machine, wish: Wish, avoided: Sequence[str] = ()
) -> MachineMigration:
    spec = MigrationSpec(
        machine_ref=Ref(name=machine.name),
        machine_pool_ref=Ref(name=wish.pool) if wish.pool else None,
        from_pool=wish.from_pool,
        avoided_pools=list(avoided),
        cold=wish.cold,
        dry_run=wish.dry_run,
    )
    metadata = ObjectMeta(
        namespace=machine.key.namespace,
        name=f"{machine.name[:200].rstrip('.-')}-{secrets.token_hex(3)}",
        owner_references=[replace(machine.as_controller(), block_owner_deletion=False)],
    )
    return await session.kube.create(MachineMigration(metadata=metadata, spec=spec))


async def migrate(session: Session, machine: Machine, wish: Wish, listener: Listener) -> str:
    """Gives the pool that has it now. If the scheduler's choice refuses, the next is asked."""
    refusals: dict[str, str] = {}
    while True:
        migration = await _see_through(
            session, await order(session, machine, wish, [*refusals]), listener
        )
        ready = conditions.find(migration.status.conditions, READY)
        assert ready
        if migration.status.phase == "Succeeded":
            break
        if ready.reason != MigrationReason.TARGET_REFUSED or wish.pool:
            has_run_out = refusals and not migration.status.target_pool
            raise NotMoved("; ".join(refusals.values()) if has_run_out else ready.message)
        refusals[migration.status.target_pool] = ready.message
    if not wish.dry_run:
        target = migration.status.target_pool
        session = dataclasses.replace(session, news=Silence())  # the Machine's status lags behind
        await wait_until(
            session, machine, lambda now: _is_settled_in(now, target), _FOR_THE_NEW_AGENT
        )
    return migration.status.target_pool


def news_of(migration: MachineMigration) -> str:
    status = migration.status
    ready = conditions.find(status.conditions, READY)
    if ready and ready.reason != MigrationReason.UNDER_WAY:
        return ready.message
    if status.phase == "Copying":
        percent = int(share_done(migration) * 10) * 10
        if migration.spec.cold and not percent:
            return f"stopping the guest, and copying to pool {status.target_pool}"
        return f"copying to pool {status.target_pool}: {percent}%"
    if status.phase == "Preparing":
        return f"asking pool {status.target_pool}"
    return ready.message if ready else "waiting for the controller"


def is_held_up(migration: MachineMigration) -> bool:
    ready = conditions.find(migration.status.conditions, READY)
    return ready is not None and ready.reason == MigrationReason.HOST_SILENT


def share_done(migration: MachineMigration) -> float:
    source = migration.status.source
    return min(1, source.bytes_done / source.bytes_total) if source.bytes_total else 0


async def _see_through(
    session: Session, migration: MachineMigration, listener: Listener
) -> MachineMigration:
    """An interruption cancels it. A dry run leaves no object."""
    try:
        migration = await _until_over(session, migration, listener)
    finally:
        if migration.spec.dry_run or not migration.is_over:
            await session.kube.delete(migration)
    return migration


async def _until_over(
    session: Session, migration: MachineMigration, listener: Listener
) -> MachineMigration:
    changed = asyncio.Event()
    latest = migration

    def hear(change: Change[MachineMigration]) -> None:
        nonlocal latest
        latest = change.subject
        changed.set()

    scope = Scope.only(migration.key)
    async with watching(session.kube, MachineMigration, hear, scope) as watch:
        while not latest.is_over:
            if not watch.get(migration.key):
                raise NotMoved(f"its migration {migration.name} was deleted")
            changed.clear()
            listener(latest)
            try:
                async with asyncio.timeout(None if latest.status.phase else _FOR_THE_CONTROLLER):
                    await changed.wait()
            except TimeoutError:
                raise Fatal("no controller has taken the migration up: does one run?") from None
    return latest


def _is_settled_in(machine: Machine, pool: str) -> bool:
    if machine.pool != pool:
        return True  # someone has moved it on
    return has_its_power(machine)
