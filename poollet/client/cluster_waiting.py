"""Waits for a cluster's groups, and gives up when an object or a guest says why it can't."""

import asyncio
import contextlib
import re
import time

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.fleets import MachineGroup
from poollet.api.network_services import LoadBalancer
from poollet.api.reasons import FleetReason
from poollet.base.errors import Fatal, Transient
from poollet.client.clusters import GuestCluster
from poollet.client.doors import log_of
from poollet.client.waiting import Blocked, TimedOut, give_up_if_blocked

_GUESTS_ERROR = re.compile(rb"cluster error: ([ -~]{1,200})")
# In seconds.
_LOOK_EVERY = 1.0
_READ_LOGS_EVERY = 10.0
_FOR_AN_ADDRESS = 5.0


async def wait_until_complete(cluster: GuestCluster, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    next_reading = 0.0
    said_since: dict[tuple[str, str], float] = {}  # by Machine and reason
    while news := _left_to_do(await cluster.all_of(MachineGroup)):
        now = time.monotonic()
        for balancer in await cluster.all_of(LoadBalancer):
            said = conditions.find(balancer.status.conditions, READY)
            is_stuck = said and _lasts(said_since, balancer.uid, said.reason) > _FOR_AN_ADDRESS
            if said and said.status == "False" and is_stuck:
                raise Blocked(f"{balancer}: {said.message}")
        starting = [each for each in await cluster.all_of(Machine) if not each.is_ready]
        for machine in starting:
            ready = conditions.find(machine.status.conditions, READY)
            lasting_for = _lasts(said_since, machine.uid, ready.reason if ready else "")
            give_up_if_blocked(machine, ready, lasting_for)
            if now >= next_reading and machine.status.state == "Running":
                await _give_up_if_its_guest_has(cluster, machine)
        if now >= next_reading:
            next_reading = now + _READ_LOGS_EVERY
        if now > deadline:
            hint = ". `poollet logs MACHINE` shows what a guest has said" if starting else ""
            raise TimedOut(f"gave up after {timeout:g} s: {news}{hint}")
        cluster.session.news.progress(cluster.key.name, news)
        await asyncio.sleep(_LOOK_EVERY)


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


def _lasts(said_since: dict[tuple[str, str], float], uid: str, reason: str) -> float:
    return time.monotonic() - said_since.setdefault((uid, reason), time.monotonic())


async def _give_up_if_its_guest_has(cluster: GuestCluster, machine: Machine) -> None:
    log = b""
    with contextlib.suppress(Fatal, Transient, TimeoutError):  # its host may be out of our reach
        async with asyncio.timeout(_READ_LOGS_EVERY):
            log = b"".join([each async for each in log_of(cluster.session, machine, follow=False)])
    if error := _GUESTS_ERROR.search(log):
        raise Blocked(f"{machine.name} can't join: {error[1].decode()}")
