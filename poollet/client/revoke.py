"""Shuts one host out."""

import asyncio

from poollet.api.compute import POOLS_GROUP, MachinePool
from poollet.api.meta import Key
from poollet.api.rights import AGENT, ClusterRoleBinding, Role, grant_name
from poollet.base.errors import Fatal
from poollet.client.pools import cordon, find_pool
from poollet.client.session import Session
from poollet.kube.client import Scope
from poollet.manifests.host_policy import revocation

_LOOK_EVERY = 0.1  # seconds


async def require_revocable(session: Session, name: str) -> None:
    if await session.is_under_ironcore():
        raise Fatal("IronCore gives all hosts one role, from which no single host can be taken")
    if not await session.kube.get(ClusterRoleBinding, Key("", grant_name(name))):
        await find_pool(session, name)


async def revoke(session: Session, name: str, timeout: float | None) -> None:
    """The policy refuses its writes at once. The controller then takes its right to read."""
    await session.kube.install(revocation(name), "poollet")
    if await session.kube.get(MachinePool, Key("", name)):
        await cordon(session, name)
    try:
        async with asyncio.timeout(timeout):
            while timeout and await _can_read(session, name):
                await asyncio.sleep(_LOOK_EVERY)
    except TimeoutError:
        raise Fatal(
            f"pool {name} can't write, but still reads: is the controller running?"
        ) from None


async def _can_read(session: Session, name: str) -> bool:
    kube = session.kube
    wide = await kube.get(ClusterRoleBinding, Key("", AGENT))
    roles, _ = await kube.list(Role, Scope.only(Key("", grant_name(name))))
    is_among_all = wide and any(each["name"] == POOLS_GROUP for each in wide.subjects)
    return bool(
        roles or is_among_all or await kube.get(ClusterRoleBinding, Key("", grant_name(name)))
    )
