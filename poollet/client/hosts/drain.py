"""Empties a pool by a PoolDrain, which goes on without the command."""

import asyncio

from poollet.api.operations.drains import DrainSpec, DrainStep, PoolDrain
from poollet.client.hosts.pools import find_pool
from poollet.client.operations import metadata_for, until_over
from poollet.client.session import Session
from poollet.client.waiting import Pending


async def order(session: Session, spec: DrainSpec) -> PoolDrain:
    """One that is under way, and asks the same, serves as well."""
    pool = await find_pool(session, spec.machine_pool_ref.name)
    drains, _ = await session.kube.list(PoolDrain)
    for each in drains:
        if each.spec == spec and not (each.is_over or each.deleting):
            return each
    return await session.kube.create(PoolDrain(metadata=metadata_for(pool.key, pool), spec=spec))


async def until_drained(session: Session, drain: PoolDrain) -> PoolDrain:
    """It needs no timeout here: the drain has one, and so has each migration."""
    pool = drain.spec.machine_pool_ref.name
    shown = {""}

    def show_machines(now: PoolDrain) -> None:
        for each in now.status.machines:
            if each.message not in shown and each.step != DrainStep.STOPPED:
                shown.add(each.message)
                session.progress.print(each.message)

    async def progress(now: PoolDrain) -> Pending:
        show_machines(now)
        return Pending(now.status.ready.message)

    try:
        drain = await until_over(session, drain, pool, progress)
    except asyncio.CancelledError:
        session.progress.print(f"the drain goes on: `poollet uncordon {pool}` ends it")
        raise
    show_machines(drain)
    return drain
