"""A restore with `recover` first has its Machine given to another pool, where it has no disks."""

from poollet.api.compute import Machine
from poollet.api.failover import RECOVERED_FROM
from poollet.api.operations.restores import STARTS_FROM, MachineRestore
from poollet.base.errors import Lasting, Waiting
from poollet.controller.framework.liveness import PoolState
from poollet.kube.client import Kube


def has_left_its_host(machine: Machine) -> bool:
    """And waits for disks in another pool."""
    notes = machine.metadata.annotations
    return STARTS_FROM in notes and notes.get(RECOVERED_FROM, machine.pool) != machine.pool


def is_under_way(restore: MachineRestore, machine: Machine) -> bool:
    """Whether the Machine's new host may work on it."""
    return has_left_its_host(machine) and machine.metadata.annotations[STARTS_FROM] == restore.name


async def begin(kube: Kube, restore: MachineRestore, machine: Machine, state: PoolState) -> None:
    """Always raises: `Waiting`, or `Lasting` if the Machine is not lost."""
    notes = {STARTS_FROM: restore.name}
    if state is PoolState.FENCED:
        notes[RECOVERED_FROM] = machine.pool
    elif not has_left_its_host(machine):  # as it has after a recovery that failed
        cause = "is not lost" if state is PoolState.ALIVE else "is silent, and not fenced"
        raise Lasting(f"its host in pool {machine.pool} {cause}")
    if not machine.local_disks:
        raise Lasting("it has no local disks, and needs no backup to start elsewhere")
    if not notes.items() <= machine.metadata.annotations.items():
        await kube.patch(machine, {"metadata": {"annotations": notes}})
    waits = "it waits for another" in machine.ready.message
    raise Waiting(machine.ready.message if waits else "its Machine gets another pool")


async def undo(kube: Kube, restore: MachineRestore, machine: Machine) -> None:
    """One that has left its host keeps waiting, so that it never starts with empty disks."""
    is_ours = machine.metadata.annotations.get(STARTS_FROM) == restore.name
    if is_ours and not has_left_its_host(machine):
        notes = dict.fromkeys((STARTS_FROM, RECOVERED_FROM))
        await kube.patch(machine, {"metadata": {"annotations": notes}})
