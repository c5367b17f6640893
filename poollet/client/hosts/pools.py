"""What an operator declares of a pool: that it is cordoned, fenced or revoked."""

from collections.abc import Mapping, Sequence

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import (
    CPU_MODELS,
    FENCED,
    LEASE_NAMESPACE,
    POOL_FIELD,
    POOLS_GROUP,
    SWITCHED_OFF,
    Machine,
    MachinePool,
    fence_for,
)
from poollet.api.core import Lease
from poollet.api.meta import Key, metadata_of
from poollet.api.operations.evictions import is_lost
from poollet.api.rights import AGENT, ClusterRoleBinding, Role, grant_name
from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.client.session import Session
from poollet.client.waiting import Pending, TimedOut, wait
from poollet.kube.client import Scope
from poollet.kube.retries import despite_conflicts
from poollet.manifests.host_policy import revocation


async def find_pool(session: Session, name: str) -> MachinePool:
    if pool := await session.kube.get(MachinePool, Key("", name)):
        return pool
    others, _ = await session.kube.list(metadata_of(MachinePool))
    raise Fatal(f"the API has no MachinePool {name[:253]}{nearest(name, (p.name for p in others))}")


async def machines_in(session: Session, name: str) -> list[Machine]:
    machines, _ = await session.kube.list(Machine, Scope(fields=f"{POOL_FIELD}={name}"))
    return sorted(machines, key=lambda machine: machine.key)


async def cordon(session: Session, name: str) -> None:
    await _edit(session, name, is_cordoned=True, annotations={})


async def uncordon(session: Session, name: str) -> None:
    """A fence holds for as long as the host is off."""
    mark = (await find_pool(session, name)).metadata.annotations.get(FENCED)
    is_still_off = mark == fence_for(await session.kube.get(Lease, Key(LEASE_NAMESPACE, name)))
    await _edit(
        session,
        name,
        is_cordoned=False,
        annotations={} if is_still_off else dict.fromkeys((FENCED, SWITCHED_OFF)),
    )


async def fence(session: Session, name: str, timeout: float | None) -> None:
    """The controller acts once the pool's Lease has lapsed. A renewal makes the fence void."""
    lease_key = Key(LEASE_NAMESPACE, name)
    mark = fence_for(await session.kube.get(Lease, lease_key))
    was_cordoned = (await find_pool(session, name)).is_cordoned
    await _edit(session, name, is_cordoned=True, annotations={FENCED: mark, SWITCHED_OFF: None})

    async def check() -> Pending | None:
        left = await _left_to_do(session, name)
        if left and fence_for(await session.kube.get(Lease, lease_key)) != mark:
            await _edit(session, name, is_cordoned=was_cordoned, annotations={FENCED: None})
            raise Fatal(f"pool {name} is not fenced, since its agent is alive: is the host off?")
        return Pending(left) if left else None

    if timeout:
        try:
            await wait(session, name, check, timeout)
        except TimedOut as error:
            raise TimedOut(f"{error}. It stays fenced") from None


async def fate_of(session: Session, machine: Machine) -> str:
    """What a fence has done to it."""
    now = await session.kube.get(Machine, machine.key)
    if not now or now.uid != machine.uid or now.deleting:
        return f"{machine.key} is deleted"
    if now.pool != machine.pool:
        return f"{machine.key} starts in pool {now.pool}"
    ready = conditions.find(now.status.conditions, READY)
    return f"{machine.key.namespace}/{ready.message}" if ready else f"{machine.key} is lost"


async def shared_cpu_models(session: Session, names: Sequence[str]) -> list[str]:
    """Of those pools, or else of all that tell theirs."""
    if names:
        pools = [await find_pool(session, name) for name in names]
    else:
        listed, _ = await session.kube.list(MachinePool)
        pools = [pool for pool in listed if CPU_MODELS in pool.metadata.annotations]
    reported = [set(pool.metadata.annotations.get(CPU_MODELS, "").split(",")) for pool in pools]
    shared = sorted(set.intersection(*reported) - {""}) if reported else []
    if not shared:
        raise Fatal("these pools have no CPU model in common: name some that are alike")
    return shared


async def _left_to_do(session: Session, name: str) -> str:
    pool = await find_pool(session, name)
    if pool.status.state != "Offline":
        return "waiting for its Lease to lapse"
    waiting = [each for each in await machines_in(session, name) if not is_lost(each)]
    return f"{len(waiting)} Machines are yet to be dealt with" if waiting else ""


async def _edit(
    session: Session, name: str, *, is_cordoned: bool, annotations: Mapping[str, str | None]
) -> None:
    async def edit() -> None:
        pool = await find_pool(session, name)
        patch = pool.cordon_patch(is_cordoned=is_cordoned)
        await session.kube.patch(pool, patch | {"metadata": {"annotations": annotations}})

    await despite_conflicts(edit)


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
