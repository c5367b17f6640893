"""Moves a Machine by a MachineMigration, and follows that."""

import asyncio
import dataclasses

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.operations.migrations import NOT_UNDER_IRONCORE, MachineMigration, MigrationSpec
from poollet.api.operations.operation import SUCCEEDED
from poollet.api.reasons import MigrationReason
from poollet.base.errors import Fatal
from poollet.client.machine_waiting import wait_until
from poollet.client.operations import cancelled_on_failure, metadata_for, until_over
from poollet.client.progress import NoProgress
from poollet.client.session import Session
from poollet.client.waiting import Pending

_FOR_THE_NEW_AGENT = 120  # seconds


async def require_own_control_plane(session: Session) -> None:
    if await session.is_under_ironcore():
        raise Fatal(f"no Machine can move here: {NOT_UNDER_IRONCORE}")


async def order(session: Session, machine: Machine, spec: MigrationSpec) -> MachineMigration:
    metadata = metadata_for(machine.key, machine)
    return await session.kube.create(MachineMigration(metadata=metadata, spec=spec))


async def migrate(session: Session, machine: Machine, spec: MigrationSpec) -> str:
    """Gives the pool that has it now. If the scheduler's choice refuses, the next is asked."""
    refusals: dict[str, str] = {}
    while True:
        migration = await order(session, machine, replace(spec, avoided_pools=list(refusals)))
        try:
            async with cancelled_on_failure(session, migration):
                migration = await until_over(session, migration, machine.name, _progress_of)
        except asyncio.CancelledError:
            session.progress.print("it is cancelled, unless the guest has arrived: `poollet list`")
            raise
        if spec.dry_run:
            await session.kube.delete(migration)
        ready = migration.status.ready
        target = migration.status.target_pool
        if migration.status.phase == SUCCEEDED:
            break
        if ready.reason != MigrationReason.TARGET_REFUSED or spec.machine_pool_ref:
            why = "; ".join(refusals.values()) if refusals and not target else ready.message
            raise Fatal(f"{machine.name} was not moved: {why}")
        refusals[target] = ready.message
    if not spec.dry_run:
        # The Machine's status lags behind, so it is not shown.
        session = dataclasses.replace(session, progress=NoProgress())
        await wait_until(
            session,
            machine,
            lambda now: now.pool != target or now.has_its_power,
            _FOR_THE_NEW_AGENT,
        )
    return target


async def _progress_of(migration: MachineMigration) -> Pending:
    status = migration.status
    if status.ready.reason != MigrationReason.UNDER_WAY or status.phase == "Finishing":
        return Pending(status.ready.message)
    if status.phase == "Preparing":
        return Pending(f"asking pool {status.target_pool}")
    source = status.source
    percent = (
        min(10, source.bytes_done * 10 // source.bytes_total) * 10 if source.bytes_total else 0
    )
    if migration.spec.cold and not percent:
        return Pending(f"stopping the guest, and copying to pool {status.target_pool}")
    return Pending(f"copying to pool {status.target_pool}: {percent}%")
