"""Makes a new Machine from a snapshot of another."""

from poollet.api.compute import Machine
from poollet.api.meta import Key, Ref
from poollet.api.operations.migrations import MigrationSpec
from poollet.api.operations.restores import SHARED_WITH, MachineRestore
from poollet.base.errors import Fatal
from poollet.client import power
from poollet.client.data import restore, snapshots
from poollet.client.data.copy_plan import CloneOptions, CopyPlanner
from poollet.client.hosts.migrate import migrate, require_own_control_plane
from poollet.client.hosts.pools import find_pool
from poollet.client.launching.plan import Plan
from poollet.client.session import Session
from poollet.kube.bundle import bundle_of


async def clone_machine(
    session: Session,
    machine: Machine,
    snapshot: str,
    key: Key,
    pool: str,
    timeout: float,
    how: CloneOptions,
) -> Machine:
    """It is made beside its source. For another pool, it then moves before its first start."""
    must_move = pool not in ("", machine.pool)
    if must_move:
        await require_own_control_plane(session)
        await find_pool(session, pool)
    given = await snapshots.find_ready(session, machine, snapshot) if snapshot else None
    source_key = given.key if given else machine.neighbour(snapshots.temporary_name())

    async def plan(made: MachineRestore) -> Plan:
        source = given or await snapshots.take_temporary(session, machine, source_key.name, timeout)
        if not made.may_read(source):
            await session.edit(source, {"metadata": {"annotations": {SHARED_WITH: made.uid}}})
        bundle = await bundle_of(session.kube.get, source.machine_then, source.status.disks)
        at_first = how._replace(starts=how.starts and not must_move)
        return await CopyPlanner(session, bundle, key, source.id, at_first).plan(machine.pool)

    clone = await restore.make_machine(
        session, key, source_key, plan, timeout, keep_tpm=how.keeps_tpm
    )
    if must_move:
        spec = MigrationSpec(
            machine_ref=Ref(name=key.name), machine_pool_ref=Ref(name=pool), cold=True
        )
        try:
            await migrate(session, clone, spec)
        except Fatal as error:
            raise Fatal(f"{error}. It stays in pool {machine.pool}, stopped") from None
        if how.starts:
            await power.start(session, clone, timeout)
    return await session.machine(str(key))
