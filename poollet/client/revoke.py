"""Revokes one host."""

from poollet.api.compute import POOLS_GROUP, MachinePool
from poollet.api.meta import Key
from poollet.api.rights import AGENT, ClusterRoleBinding, Role, grant_name
from poollet.base.errors import Fatal
from poollet.client.pools import cordon, find_pool
from poollet.client.session import Session
from poollet.client.waiting import Pending, wait
from poollet.kube.client import Scope
from poollet.manifests.host_policy import revocation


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

    async def check() -> Pending | None:
        still_reads = Pending("it can't write, but still reads: is the controller running?")
        return still_reads if await _can_read(session, name) else None

    if timeout:
        await wait(session, name, check, timeout)


async def _can_read(session: Session, name: str) -> bool:
    kube = session.kube
    wide = await kube.get(ClusterRoleBinding, Key("", AGENT))
    roles, _ = await kube.list(Role, Scope.only(Key("", grant_name(name))))
    is_among_all = wide and any(each["name"] == POOLS_GROUP for each in wide.subjects)
    return bool(
        roles or is_among_all or await kube.get(ClusterRoleBinding, Key("", grant_name(name)))
    )
