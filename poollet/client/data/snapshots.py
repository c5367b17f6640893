"""Takes, finds and deletes a Machine's snapshots."""

import contextlib
import datetime
import secrets
from collections.abc import AsyncIterator, Callable

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.meta import DNS_NAME, Ref
from poollet.api.snapshots import BACKED_UP, TEMPORARY, BackupSpec, MachineSnapshot, SnapshotSpec
from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.client.operations import cancelled_on_failure
from poollet.client.session import Session
from poollet.client.waiting import FOR_THE_CONTROLLER, Deleted, Pending, follow
from poollet.kube.client import Scope, named
from poollet.kube.errors import Conflict

_LONGEST_NAME = 120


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
        backup = snapshot.spec.backup if snapshot.has_backup else None
        hint = f". --from {backup.target_ref.name} means its backup" if backup else ""
        why = f"{progress_of(snapshot)}{hint}"
        raise Fatal(f"snapshot {name} of {machine.name} is not Ready: {why}")
    return snapshot


async def order(
    session: Session, machine: Machine, name: str, target: str = "", *, is_temporary: bool = False
) -> MachineSnapshot:
    """Without a name, it is named after the time."""
    taken = {short_name(each.name, machine.name) for each in await snapshots_of(session, machine)}
    if not name:
        name = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}"
        name += f"-{secrets.token_hex(2)}" if name in taken else ""
    if not DNS_NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise Fatal(f"{name[:80]!r} can't name a snapshot: use up to 120 of a-z, 0-9, - and .")
    if short_name(name, machine.name) in taken:
        raise Fatal(f"{machine.name} has a snapshot {name} already")

    backup = BackupSpec(target_ref=Ref(name=target)) if target else None
    spec = SnapshotSpec(machine_ref=Ref(name=machine.name), backup=backup)

    async def create(object_name: str) -> MachineSnapshot:
        annotations = {TEMPORARY: "true"} if is_temporary else {}
        metadata = named(machine.neighbour(object_name), annotations=annotations)
        return await session.kube.create(MachineSnapshot(metadata=metadata, spec=spec))

    try:
        return await create(name)
    except Conflict:
        return await create(f"{machine.name}.{name}")


async def until_taken(
    session: Session, snapshot: MachineSnapshot, timeout: float
) -> MachineSnapshot:
    """One that is not taken is removed, so that it does not come later as a surprise."""
    async with cancelled_on_failure(session, snapshot):
        now = await _follow(session, snapshot, lambda each: not each.is_pending, timeout)
        if not now.is_ready:
            raise Fatal(f"{snapshot.spec.machine_ref.name} got no snapshot: {progress_of(now)}")
    return now


async def until_backed_up(session: Session, snapshot: MachineSnapshot) -> None:
    """The host has its own limit for a target that hangs."""

    def has_result(now: MachineSnapshot) -> bool:
        return now.is_backed_up or bool(now.backup_problem) or not now.is_ready

    now = await _follow(session, snapshot, has_result, timeout=None)
    if not now.is_backed_up:
        again = ". The host tries again until you delete it" if now.is_ready else ""
        raise Fatal(
            f"snapshot {snapshot.name} is taken, but not backed up: {progress_of(now)}{again}"
        )


async def delete(session: Session, snapshot: MachineSnapshot, timeout: float | None) -> None:
    await session.kube.delete(snapshot)
    if timeout:
        with contextlib.suppress(Deleted):
            await _follow(session, snapshot, lambda _: False, timeout)


def temporary_name() -> str:
    return f"temporary-{secrets.token_hex(4)}"


async def take_temporary(
    session: Session, machine: Machine, name: str, timeout: float
) -> MachineSnapshot:
    """The controller deletes it when a restore from it has ended, or after a day."""
    snapshot = await order(session, machine, name, is_temporary=True)
    return await until_taken(session, snapshot, timeout)


@contextlib.asynccontextmanager
async def given_or_temporary(
    session: Session, machine: Machine, name: str, timeout: float
) -> AsyncIterator[MachineSnapshot]:
    """The snapshot of that name or, without one, a new one that is deleted after the body."""
    if name:
        yield await find_ready(session, machine, name)
        return
    snapshot = await take_temporary(session, machine, temporary_name(), timeout)
    async with cancelled_on_failure(session, snapshot):
        yield snapshot
    await session.kube.delete(snapshot)


def row_of(snapshot: MachineSnapshot) -> dict[str, object]:
    machine_name = snapshot.spec.machine_ref.name
    backup = snapshot.spec.backup
    boot = snapshot.boot if snapshot.has_backup else None
    return {
        "machine": machine_name,
        "name": short_name(snapshot.name, machine_name),
        "state": "Deleting" if snapshot.deleting else snapshot.status.state or "Pending",
        "takenAt": snapshot.status.taken_at or "",
        "consistency": snapshot.status.consistency,
        "size": sum(snapshot.status.disks.values()),
        "backup": backup.target_ref.name if backup and snapshot.has_backup else "",
        "note": boot.message if boot else progress_of(snapshot),
        "bootLog": snapshot.status.boot_log,
    }


def progress_of(snapshot: MachineSnapshot) -> str:
    ready = conditions.find(snapshot.status.conditions, READY)
    backed_up = conditions.find(snapshot.status.conditions, BACKED_UP)
    if snapshot.deleting:
        return "it is being deleted"
    if snapshot.is_ready and snapshot.spec.backup and not snapshot.is_backed_up:
        return backed_up.message if backed_up else "backing up: 0%"
    return ready.message if ready else "waiting for the controller"


async def _follow(
    session: Session,
    snapshot: MachineSnapshot,
    reached: Callable[[MachineSnapshot], bool],
    timeout: float | None,
) -> MachineSnapshot:
    async def check(now: MachineSnapshot) -> Pending | None:
        limit = None if now.status.state else FOR_THE_CONTROLLER
        return None if reached(now) else Pending(progress_of(now), now.status.state, limit)

    return await follow(session, snapshot, check, timeout, snapshot.spec.machine_ref.name)
