"""Gives a bound Machine, with its claims, to another pool."""

import asyncio

from msgspec.structs import replace

from poollet.api import conditions
from poollet.api.compute import MOVING, Machine, moving_to, pool_label
from poollet.api.meta import POOL_LABEL, timestamp
from poollet.api.networks.networking import NetworkInterface
from poollet.api.reasons import MachineReason
from poollet.api.storage import Volume
from poollet.base.errors import Stale
from poollet.kube.client import Kube, Scope
from poollet.kube.writes import write_status


async def announce(kube: Kube, machine: Machine, pool: str, reason: MachineReason) -> Machine:
    """From here on its agent leaves it alone, and the CRD lets its pool become that one."""
    before = machine.status.conditions
    if machine.next_pool != pool:
        before = [each for each in before if each.type != MOVING]
    merged = conditions.merged(before, [moving_to(pool, reason)], timestamp())
    return await write_status(kube, machine, replace(machine.status, conditions=merged))


async def complete(kube: Kube, machine: Machine) -> Machine:
    """The claims go first, so that the new agent finds them its own."""
    await _require_current(kube, machine)
    for claimed in await claims_of(kube, machine, machine.pool):
        await _relabel(kube, claimed, machine.next_pool)
    return await kube.patch(machine, {"spec": {"machinePoolRef": {"name": machine.next_pool}}})


async def withdraw(kube: Kube, machine: Machine) -> Machine:
    """Undoes a hand-over that was announced, and not completed."""
    await _require_current(kube, machine)
    for claimed in await claims_of(kube, machine, machine.next_pool):
        await _relabel(kube, claimed, machine.pool)
    others = [each for each in machine.status.conditions if each.type != MOVING]
    return await write_status(kube, machine, replace(machine.status, conditions=others))


async def claims_of(kube: Kube, machine: Machine, pool: str) -> list[NetworkInterface | Volume]:
    """From the API itself: one that was missed would stay with the old pool."""
    scope = Scope(machine.key.namespace, labels=f"{POOL_LABEL}={pool_label(pool)}")
    (nics, _), (volumes, _) = await asyncio.gather(
        kube.list(NetworkInterface, scope), kube.list(Volume, scope)
    )
    listed: list[NetworkInterface | Volume] = [*nics, *volumes]
    return [each for each in listed if each.claim and each.claim.uid == machine.uid]


async def _require_current(kube: Kube, machine: Machine) -> None:
    """The write of the Machine would tell too, but only after its claims have moved."""
    live = await kube.get(Machine, machine.key)
    if not live or (live.uid, live.pool, live.next_pool) != (
        machine.uid,
        machine.pool,
        machine.next_pool,
    ):
        raise Stale("its hand-over has gone on")


async def _relabel(kube: Kube, claimed: NetworkInterface | Volume, pool: str) -> None:
    await kube.patch(claimed, {"metadata": {"labels": {POOL_LABEL: pool_label(pool)}}})
