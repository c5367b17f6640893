"""Waits for a cluster's groups, and gives up when an object or a guest says why it can't."""

import asyncio
import contextlib
import re
import time

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.fleets import MachineGroup
from poollet.api.networks.services import LoadBalancer
from poollet.api.reasons import FleetReason
from poollet.base.errors import Fatal, Transient
from poollet.client.clusters.guest_cluster import GuestCluster
from poollet.client.guest.subresources import log_of
from poollet.client.machine_waiting import pending_of
from poollet.client.waiting import Blocked, Pending, TimedOut, wait

_GUESTS_ERROR = re.compile(rb"cluster error: ([ -~]{1,200})")
# In seconds.
_READ_LOGS_EVERY = 10.0
_FOR_AN_ADDRESS = 5.0


async def wait_until_complete(cluster: GuestCluster, timeout: float) -> None:
    next_reading = 0.0

    async def check() -> Pending | None:
        nonlocal next_reading
        left = _left_to_do(await cluster.all_of(MachineGroup))
        if not left:
            return None
        for balancer in await cluster.all_of(LoadBalancer):
            reported = conditions.find(balancer.status.conditions, READY)
            if reported and reported.status == "False":
                return Pending(f"{balancer}: {reported.message}", reported.reason, _FOR_AN_ADDRESS)
        starting = [each for each in await cluster.all_of(Machine) if not each.is_ready]
        if time.monotonic() >= next_reading:
            for machine in (each for each in starting if each.status.state == "Running"):
                await _give_up_if_its_guest_has(cluster, machine)
            next_reading = time.monotonic() + _READ_LOGS_EVERY
        for machine in starting:
            if (pending := pending_of(machine)).limit:
                return pending._replace(reason=f"{machine.uid} {pending.reason}")
        return Pending(left)

    try:
        await wait(cluster.session, cluster.key.name, check, timeout, asyncio.Event())
    except TimedOut as error:
        raise TimedOut(f"{error}. `poollet logs MACHINE` shows what a guest has said") from None


def _left_to_do(groups: list[MachineGroup]) -> str:
    if not groups:
        raise Fatal("it was deleted meanwhile")
    waits = []
    for group in sorted(groups, key=lambda each: each.name):
        ready = conditions.find(group.status.conditions, READY)
        if not ready or ready.observed_generation < group.metadata.generation:
            waits.append("waiting for the controller")
        elif ready.reason in (FleetReason.INVALID, FleetReason.HOOK_FAILED):
            raise Blocked(f"{group}: {ready.message}")
        elif ready.status != "True":
            waits.append(ready.message)
    return waits[0] if waits else ""


async def _give_up_if_its_guest_has(cluster: GuestCluster, machine: Machine) -> None:
    log = b""
    with contextlib.suppress(Fatal, Transient, TimeoutError):  # its host may be out of our reach
        async with asyncio.timeout(_READ_LOGS_EVERY):
            log = b"".join([each async for each in log_of(cluster.session, machine, follow=False)])
    if error := _GUESTS_ERROR.search(log):
        raise Blocked(f"{machine.name} can't join: {error[1].decode()}")
