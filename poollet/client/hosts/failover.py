"""Drills, opting in to failover, and the recovery of a Machine from its backup."""

import contextlib
from typing import NamedTuple

from poollet.api import conditions
from poollet.api.compute import FENCED, Machine, MachinePool
from poollet.api.failover import (
    CAN_FAIL_OVER,
    FAILOVER,
    RECOVERED_FROM,
    DrillSpec,
    DrillStatus,
    Failover,
    Forecast,
    PoolDrill,
    failover_of,
    failover_problem,
    reason_for,
)
from poollet.api.meta import Key, Ref
from poollet.api.operations.restores import STARTS_FROM, BackupRef
from poollet.api.snapshots import Backup, SnapshotSchedule
from poollet.base.errors import Fatal, Transient
from poollet.base.text import age_of
from poollet.client.data.backups import Backups
from poollet.client.data.snapshots import snapshots_of
from poollet.client.hosts.migrate import require_own_control_plane
from poollet.client.hosts.pools import find_pool
from poollet.client.operations import metadata_for
from poollet.client.session import Session
from poollet.client.waiting import FOR_THE_CONTROLLER, Pending, follow
from poollet.kube.client import Scope


class Recovery(NamedTuple):
    """The backup that a Machine's local disks would come from."""

    backup: Backup
    ref: BackupRef


async def drill(session: Session, pool_name: str) -> DrillStatus:
    await require_own_control_plane(session)
    pool = await find_pool(session, pool_name)
    spec = DrillSpec(machine_pool_ref=Ref(name=pool.name))
    made = await session.kube.create(PoolDrill(metadata=metadata_for(pool.key, pool), spec=spec))

    async def check(now: PoolDrill) -> Pending | None:
        return None if now.is_over else Pending("waiting for the controller, and for its switch")

    answered = await follow(session, made, check, 3 * FOR_THE_CONTROLLER, pool.name)
    with contextlib.suppress(Transient):  # it also expires
        await session.kube.delete(made)
    return answered.status


def loss_of(forecast: Forecast) -> str:
    if not forecast.has_local_disks:
        return "nothing"
    return f"the last {age_of(forecast.backup_time)}" if forecast.backup_time else "its local disks"


def booted_of(forecast: Forecast) -> str:
    booted = forecast.booted_backup_time
    when = f"{age_of(booted)} ago" if booted else "never" if forecast.backup_time else ""
    return f"{when}; the last try failed" if when and forecast.boot_problem else when


async def set_failover(session: Session, machine: Machine, asked: Failover) -> Machine:
    await require_own_control_plane(session)
    text = None if asked is Failover.NONE else str(asked)
    return await session.edit(machine, {"metadata": {"annotations": {FAILOVER: text}}})


async def why_no_failover(session: Session, machine: Machine) -> str:
    """Waits for the controller's word on what the Machine asks for now."""
    answers = [reason_for(failover_of(machine), is_covered=each) for each in (True, False)]

    async def check(now: Machine) -> Pending | None:
        found = conditions.find(now.status.conditions, CAN_FAIL_OVER)
        is_current = found and found.reason in answers
        return None if is_current else Pending("asking whether it could fail over")

    return failover_problem(await follow(session, machine, check, FOR_THE_CONTROLLER))


async def plan_recovery(session: Session, machine: Machine, target: str) -> Recovery:
    """Without a target, those that its snapshots and its namespace's schedules name are asked."""
    await require_own_control_plane(session)
    pool = await session.kube.get(MachinePool, Key("", machine.pool))
    has_failed_before = {STARTS_FROM, RECOVERED_FROM} <= machine.metadata.annotations.keys()
    if (
        not (pool and FENCED in pool.metadata.annotations and pool.is_silent)
        and not has_failed_before
    ):
        if pool and not pool.is_silent:
            raise Fatal(
                f"{machine.name} is not lost, as pool {pool.name} answers: "
                f"`poollet snapshot restore {machine.name} --from TARGET` brings a backup back"
            )
        raise Fatal(
            f"its host may still run it: switch that off, and `poollet fence {machine.pool}`"
        )
    if not machine.local_disks:
        raise Fatal(
            f"{machine.name} has no local disks, so it needs no backup: {machine.ready.message}"
        )
    found = []
    targets = [target] if target else await _targets_of(session, machine)
    for name in targets:
        backups = await Backups.of(session, name, machine.key.namespace, "")
        listed = await backups.all()
        if listed.gap:
            raise Fatal(f"{listed.gap}, so its newest backup is not known. Try again")
        own = (each for each in listed.backups if each.vm == machine.status.vm_id)
        found += [Recovery(each, backups.ref_to(each)) for each in own]
    if not found:
        where = f" in {', '.join(targets)}" if targets else ""
        raise Fatal(f"{machine.name} has no backup{where}: name its BackupTarget by --from")
    return max(found, key=lambda each: each.backup.taken_at)


async def _targets_of(session: Session, machine: Machine) -> list[str]:
    snapshots = await snapshots_of(session, machine)
    schedules, _ = await session.kube.list(SnapshotSchedule, Scope(machine.key.namespace))
    names = {s.spec.backup.target_ref.name for s in snapshots if s.spec.backup and s.is_backed_up}
    for schedule in schedules:
        if schedule.spec.target_ref and schedule.spec.selector.selects(machine.metadata.labels):
            names.add(schedule.spec.target_ref.name)
    return sorted(names)
