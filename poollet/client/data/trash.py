"""The hosts' trash. Each host is asked, since the API has nothing of a deleted Machine."""

from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key
from poollet.api.trash import TRASH_PATH, DeletedMachine
from poollet.base.errors import Fatal
from poollet.base.tasks import several_at_once
from poollet.base.text import nearest
from poollet.client.guest.subresources import read_all, subresource_in
from poollet.client.hosts.pools import find_pool
from poollet.client.session import Session
from poollet.kube.bundle import Bundle


class Listing(NamedTuple):
    """The deleted Machines, and the hosts that could not be asked."""

    entries: list[DeletedMachine]  # with the newest last
    gaps: list[str]  # for each host that gave no answer, why


async def list_trash(session: Session, namespace: str) -> Listing:
    """Without a namespace, that of all."""
    listing = Listing([], [])

    async def ask(pool: MachinePool) -> None:
        try:
            if pool.status.state == "Offline":
                raise Fatal("it is Offline")
            answer = await _ask(session, pool, namespace)
            listing.entries.extend(msgspec.json.decode(answer, type=list[DeletedMachine]))
        except Fatal as error:
            listing.gaps.append(f"the trash of pool {pool.name} is not known: {error}")

    pools, _ = await session.kube.list(MachinePool)
    await several_at_once(map(ask, pools))
    listing.entries.sort(key=lambda each: (not each.deleted_at, each.deleted_at))
    return listing


async def find_deleted(session: Session, key: Key) -> list[DeletedMachine]:
    """By a name or an ID, with the newest last. There is at least one."""
    entries, gaps = await list_trash(session, key.namespace)
    found = [each for each in entries if key.name in (each.name, each.id)]
    if not found and gaps:
        raise Fatal(f"no host that answers has {key} in its trash, and {gaps[0]}")
    if not found:
        hint = nearest(key.name, (each.name for each in entries))
        if (machine := await session.kube.get(Machine, key)) and machine.deleting:
            hint = " yet: its guest is still shutting down"
        raise Fatal(f"the trash has no Machine {key}{hint}")
    for gap in gaps:
        session.progress.print(gap)
    return found


async def require_none_deleted(session: Session, keys: Collection[Key]) -> None:
    """Whoever purges a name may mean the trash's Machine, and not the one that runs."""
    for namespace in {key.namespace for key in keys}:
        for entry in (await list_trash(session, namespace)).entries:
            if (key := Key(namespace, entry.name)) in keys and entry.deleted_at:
                raise Fatal(
                    f"{key} is a Machine, and another of that name is in the trash. Purge that by "
                    f"its ID, {namespace}/{entry.id}, or delete the Machine without --purge first"
                )


async def bundle_in(session: Session, entry: DeletedMachine) -> Bundle:
    answer = await _ask(session, await find_pool(session, entry.pool), entry.namespace, entry.id)
    return msgspec.json.decode(answer, type=Bundle)


async def purge(session: Session, entry: DeletedMachine) -> None:
    pool = await find_pool(session, entry.pool)
    await _ask(session, pool, entry.namespace, entry.id, method="DELETE")


async def _ask(
    session: Session, pool: MachinePool, namespace: str, entry_id: str = "", method: str = "GET"
) -> bytes:
    path = f"{TRASH_PATH}/{quote(entry_id, safe='')}" if entry_id else TRASH_PATH
    subresource = await subresource_in(
        session, pool, f"{path}?namespace={quote(namespace, safe='')}"
    )
    return await read_all(subresource, method)
