"""Takes, finds and deletes a Machine's snapshots."""

import asyncio
import contextlib
import datetime
import secrets
from collections.abc import AsyncIterator, Callable

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.meta import DNS_NAME, Ref
from poollet.api.snapshots import BACKED_UP, BackupWish, MachineSnapshot, SnapshotSpec
from poollet.base.errors import Fatal, Transient
from poollet.base.spelling import nearest
from poollet.client.session import Session
from poollet.kube.client import Scope, named
from poollet.kube.errors import Conflict
from poollet.kube.informer import watching

_LONGEST_NAME = 120
_FOR_THE_CONTROLLER = 60.0  # seconds


def short_name(object_name: str, machine_name: str) -> str:
    """A snapshot's object is MACHINE.NAME if another Machine has a snapshot of that NAME."""
    return object_name.removeprefix(f"{machine_name}.")


async def snapshots_in(session: Session, namespace: str) -> list[MachineSnapshot]:
    listed, _ = await session.kube.list(MachineSnapshot, Scope(namespace))
    return sorted(
        listed, key=lambda each: (each.machine_key, each.made_at, each.status.taken_at or "")
    )


async def snapshots_of(session: Session, machine: Machine) -> list[MachineSnapshot]:
    return [
        each
        for each in await snapshots_in(session, machine.key.namespace)
        if each.machine_key == machine.key and each.status.machine_uid in ("", machine.uid)
    ]


async def find(session: Session, machine: Machine, name: str) -> MachineSnapshot:
    by_name = {short_name(s.name, machine.name): s for s in await snapshots_of(session, machine)}
    if found := by_name.get(short_name(name, machine.name)):
        return found
    raise Fatal(f"{machine.name} has no snapshot {name[:253]}{nearest(name, by_name)}")


async def find_ready(session: Session, machine: Machine, name: str) -> MachineSnapshot:
    snapshot = await find(session, machine, name)
    if not snapshot.is_ready:
        raise Fatal(f"snapshot {name} of {machine.name} is not Ready: {news_of(snapshot)}")
    return snapshot


async def order(session: Session, machine: Machine, name: str, target: str = "") -> MachineSnapshot:
    """Without a name, it is named after the time."""
    taken = {short_name(each.name, machine.name) for each in await snapshots_of(session, machine)}
    if not name:
        name = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}"
        name += f"-{secrets.token_hex(2)}" if name in taken else ""
    if not DNS_NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise Fatal(f"{name[:80]!r} can't name a snapshot: use up to 120 of a-z, 0-9, - and .")
    if short_name(name, machine.name) in taken:
        raise Fatal(f"{machine.name} has a snapshot {name} already")

    backup = BackupWish(target_ref=Ref(name=target)) if target else None
    spec = SnapshotSpec(machine_ref=Ref(name=machine.name), backup=backup)

    async def create(object_name: str) -> MachineSnapshot:
        metadata = named(machine.neighbour(object_name))
        return await session.kube.create(MachineSnapshot(metadata=metadata, spec=spec))

    try:
        return await create(name)
    except Conflict:
        return await create(f"{machine.name}.{name}")


async def until_taken(
    session: Session, snapshot: MachineSnapshot, timeout: float
) -> MachineSnapshot:
    """One that is not taken is removed, so that it does not come later as a surprise."""
    try:
        now = await _follow(session, snapshot, lambda each: not each.is_pending, timeout)
        if not (now and now.is_ready):
            why = news_of(now) if now else "it was deleted"
            raise Fatal(f"{snapshot.spec.machine_ref.name} got no snapshot: {why}")
    except (Fatal, asyncio.CancelledError):
        await _remove_quietly(session, snapshot)
        raise
    return now


async def until_backed_up(session: Session, snapshot: MachineSnapshot) -> None:
    """The host has its own limit for a target that hangs."""

    def has_result(now: MachineSnapshot) -> bool:
        return now.is_backed_up or bool(now.backup_problem) or not now.is_ready

    now = await _follow(session, snapshot, has_result, timeout=None)
    if not (now and now.is_backed_up):
        why = news_of(now) if now else "it was deleted"
        again = ". The host tries again until you delete it" if now and now.is_ready else ""
        raise Fatal(f"snapshot {snapshot.name} is taken, but not backed up: {why}{again}")


async def delete(session: Session, snapshot: MachineSnapshot, timeout: float | None) -> None:
    await session.kube.delete(snapshot)
    if timeout:
        await _follow(session, snapshot, lambda _: False, timeout)


@contextlib.asynccontextmanager
async def given_or_passing(
    session: Session, machine: Machine, name: str, timeout: float
) -> AsyncIterator[MachineSnapshot]:
    """The snapshot of that name or, without one, a new one that is deleted after the body."""
    if name:
        yield await find_ready(session, machine, name)
        return
    snapshot = await order(session, machine, f"passing-{secrets.token_hex(3)}")
    try:
        yield await until_taken(session, snapshot, timeout)
    finally:
        await _remove_quietly(session, snapshot)


def news_of(snapshot: MachineSnapshot) -> str:
    ready = conditions.find(snapshot.status.conditions, READY)
    backed_up = conditions.find(snapshot.status.conditions, BACKED_UP)
    if snapshot.deleting:
        return "it is being deleted"
    if snapshot.is_ready and snapshot.spec.backup and not snapshot.is_backed_up:
        return backed_up.message if backed_up else "backing up: 0%"
    return ready.message if ready else "waiting for the controller"


async def _remove_quietly(session: Session, snapshot: MachineSnapshot) -> None:
    try:
        await session.kube.delete(snapshot)
    except Transient as error:
        session.news.say(f"{snapshot} is left, as removing it failed: {error}")


async def _follow(
    session: Session,
    snapshot: MachineSnapshot,
    reached: Callable[[MachineSnapshot], bool],
    timeout: float | None,
) -> MachineSnapshot | None:
    """None once it is gone."""
    changed = asyncio.Event()
    machine_name = snapshot.spec.machine_ref.name
    scope = Scope.only(snapshot.key)
    now: MachineSnapshot | None = snapshot
    try:
        async with (
            asyncio.timeout(timeout),
            watching(session.kube, MachineSnapshot, lambda _: changed.set(), scope) as watch,
        ):
            while (now := watch.get(snapshot.key)) and now.uid == snapshot.uid:
                if reached(now):
                    return now
                changed.clear()
                session.news.progress(machine_name, news_of(now))
                async with asyncio.timeout(None if now.status.state else _FOR_THE_CONTROLLER):
                    await changed.wait()
    except TimeoutError:
        raise Fatal(f"gave up on snapshot {snapshot.name}: {news_of(now or snapshot)}") from None
    return None
