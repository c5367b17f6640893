"""What hosts have, and what their Machines use."""

import asyncio
import contextlib
from collections import Counter
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from poollet.api.compute import AMOUNTS, FENCED, USAGE_PATH, Machine, MachinePool
from poollet.api.explanation import Usage
from poollet.api.meta import Key
from poollet.api.quantity import whole
from poollet.base.errors import Fatal
from poollet.base.tasks import several_at_once
from poollet.client.guest.subresources import read_all, subresource_in
from poollet.client.session import Session
from poollet.kube.errors import Denied

_FOR_A_HOST = 5.0  # seconds


class Amount(Struct):
    """Of CPUs and memory, what Machines have reserved, also stopped ones."""

    used: int
    free: int


class PoolRow(Struct):
    """One host, as `poollet pools` shows it. What it does not tell is None."""

    name: str
    state: str
    cordoned: bool
    fenced: bool
    address: str
    machines: int | None
    cpus: Amount | None
    memory: Amount | None
    disk: Amount | None


class Load(Struct, rename="camel"):
    """One running Machine, as `poollet top` shows it. Rates are in bytes a second."""

    namespace: str
    name: str
    pool: str
    cpus: float  # how many of the host's it keeps busy
    memory: int
    disk_read: int
    disk_write: int
    network_in: int
    network_out: int


class Sample(NamedTuple):
    """The counters of running Machines, each with its pool, and why some hosts gave none."""

    usage: dict[Key, tuple[str, Usage]]
    gaps: list[str]


async def pool_rows(session: Session) -> list[PoolRow]:
    pools, _ = await session.kube.list(MachinePool)
    counts = None
    with contextlib.suppress(Denied):
        counts = Counter(each.pool for each in await session.kube.glance(Machine))
    return [pool_row(pool, None if counts is None else counts[pool.name]) for pool in pools]


def pool_row(pool: MachinePool, machines: int | None = None) -> PoolRow:
    return PoolRow(
        pool.name,
        pool.status.state or "Pending",
        pool.is_cordoned,
        FENCED in pool.metadata.annotations and pool.status.state == "Offline",
        pool.endpoint.host if pool.status.addresses else "",
        machines,
        *(_amount(pool.metadata.annotations.get(key, "")) for key in AMOUNTS.values()),
    )


async def sample(session: Session, namespace: str) -> Sample:
    """Without a namespace, of all."""
    found = Sample({}, [])

    async def ask(pool: MachinePool) -> None:
        try:
            if pool.status.state == "Offline":
                raise Fatal("it is Offline")
            async with asyncio.timeout(_FOR_A_HOST):
                path = f"{USAGE_PATH}?namespace={quote(namespace, safe='')}"
                answer = await read_all(await subresource_in(session, pool, path))
            for each in msgspec.json.decode(answer, type=list[Usage]):
                found.usage[Key(each.namespace, each.name)] = pool.name, each
        except (Fatal, TimeoutError, msgspec.DecodeError) as error:
            found.gaps.append(f"pool {pool.name} is left out: {str(error) or 'it does not answer'}")

    pools, _ = await session.kube.list(MachinePool)
    await several_at_once(map(ask, pools))
    return found


def loads_between(before: Sample, after: Sample) -> list[Load]:
    """With the busiest first. A Machine that has started or moved meanwhile is left out."""
    loads = []
    for key in before.usage.keys() & after.usage.keys():
        (old_pool, old), (pool, new) = before.usage[key], after.usage[key]
        passed = new.measured_at - old.measured_at
        busy = new.cpu_nanoseconds - old.cpu_nanoseconds
        if old_pool != pool or passed <= 0 or busy < 0:
            continue
        counted = (
            new.disk_read_bytes - old.disk_read_bytes,
            new.disk_written_bytes - old.disk_written_bytes,
            new.network_receive_bytes - old.network_receive_bytes,
            new.network_transmit_bytes - old.network_transmit_bytes,
        )
        rates = (max(0, each) * 10**9 // passed for each in counted)  # a device may have gone
        loads.append(Load(*key, pool, round(busy / passed, 2), new.memory_bytes, *rates))
    return sorted(loads, key=lambda each: (-each.cpus, each.namespace, each.name))


def _amount(text: str) -> Amount | None:
    with contextlib.suppress(ValueError):
        used, total = map(whole, text.split("/"))
        return Amount(used, max(0, total - used))
    return None
