"""Restores a Machine, or makes a new one from a snapshot or a backup, by a MachineRestore."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from iri.snapshots import RestoreStage
from poollet.api.compute import Machine
from poollet.api.meta import Key, Object, Ref
from poollet.api.operations.operation import FAILED, SUCCEEDED
from poollet.api.operations.restores import (
    RESTORE_FINALIZER,
    RESTORING,
    STARTS_FROM,
    BackupRef,
    MachineRestore,
    RestoreSpec,
)
from poollet.api.reasons import MachineReason, RestoreReason
from poollet.api.snapshots import TEMPORARY
from poollet.base.errors import Fatal, Transient
from poollet.client.launching import launch
from poollet.client.launching.plan import Plan
from poollet.client.machine_waiting import pending_of, wait_until
from poollet.client.operations import metadata_for, until_over
from poollet.client.session import Session
from poollet.client.waiting import FOR_THE_CONTROLLER, Pending, wait
from poollet.kube.retries import despite_conflicts

Source = str | Key | BackupRef | uuid.UUID  # a MachineSnapshot, a backup, or an import
_FOR_A_SILENT_HOST = 5.0  # seconds


async def restore(
    session: Session,
    machine: Machine,
    source: Source,
    timeout: float | None,
    *,
    recover: bool = False,
) -> str:
    """Gives what the restore says at its end. Without a timeout, it does not wait for that."""
    made = _restore_of(machine.key, source, is_new=False)
    made = replace(made, spec=replace(made.spec, recover=recover))
    try:
        made = await session.kube.create(made)
        if not timeout:
            return f"by {made}"
        made = await _until_over(session, made, timeout)
    except (Fatal, Transient, asyncio.CancelledError):
        if await _cancel(session, made):
            fate = "waits for another `poollet recover`" if recover else "stays as it is"
            session.progress.print(f"the restore is cancelled, and {machine.name} {fate}")
        raise
    if made.status.phase == FAILED:
        raise Fatal(f"{machine.name} is not restored: {made.status.ready.message}")
    await wait_until(session, machine, lambda now: now.has_its_power, timeout)
    return made.status.ready.message


async def make_machine(
    session: Session,
    key: Key,
    source: Source,
    planned: Callable[[MachineRestore], Awaitable[Plan]],
    timeout: float | None,
    *,
    keep_tpm: bool = False,
) -> Machine:
    """The restore comes first, so that the controller removes the rest whatever becomes of us."""
    made = await session.kube.create(_restore_of(key, source, is_new=True, keep_tpm=keep_tpm))
    shared: list[Object] = []
    try:
        plan = await planned(made)
        await launch.create_shared(session, plan, shared)
        annotations = plan.machine.metadata.annotations | {STARTS_FROM: made.name}
        metadata = replace(plan.machine.metadata, annotations=annotations)
        machine = await session.kube.create(replace(plan.machine, metadata=metadata))
        for each in plan.own:
            owned = replace(each.metadata, owner_references=[launch.owner_of_own(machine)])
            await session.kube.create(replace(each, metadata=owned))
        if not timeout:
            return machine
        made = await _until_over(session, made, timeout)
        if made.status.phase == FAILED:
            raise Fatal(f"{key.name} was not made: {made.status.ready.message}")
    except (Fatal, Transient, asyncio.CancelledError) as cause:
        if await _cancel(session, made):
            await _until_undone(session, made, shared)
            if isinstance(cause, asyncio.CancelledError):
                session.progress.print(f"{key.name} is not made")
        raise
    return await wait_until(session, machine, lambda now: now.has_its_power, timeout)


def _restore_of(
    key: Key, source: Source, *, is_new: bool, keep_tpm: bool = False
) -> MachineRestore:
    source = Key(key.namespace, source) if isinstance(source, str) else source
    snapshot = source if isinstance(source, Key) else Key(key.namespace, "")
    spec = RestoreSpec(
        machine_ref=Ref(name=key.name),
        snapshot_ref=Ref(name=snapshot.name) if snapshot.name else None,
        snapshot_namespace="" if snapshot.namespace == key.namespace else snapshot.namespace,
        backup=source if isinstance(source, BackupRef) else None,
        import_id=str(source) if isinstance(source, uuid.UUID) else "",
        new_machine=is_new,
        keep_tpm=keep_tpm,
    )
    # With it from the start, a cancellation reaches even a controller that comes late.
    metadata = replace(metadata_for(key), finalizers=[RESTORE_FINALIZER])
    if is_new:
        metadata = replace(metadata, annotations={TEMPORARY: "true"})
    return MachineRestore(metadata=metadata, spec=spec)


async def _until_over(session: Session, made: MachineRestore, timeout: float) -> MachineRestore:
    async def progress(now: MachineRestore) -> Pending:
        ready = now.status.ready
        if ready.reason == RestoreReason.HOST_SILENT:
            return Pending(ready.message, ready.reason, _FOR_A_SILENT_HOST)
        if now.spec.new_machine or now.status.phase == RESTORING:
            machine = await session.kube.get(Machine, now.machine_key)
            pending = pending_of(machine) if machine else Pending("")
            if pending.limit and pending.reason not in ("", MachineReason.RESTORE_NOT_READY):
                return pending
        is_copying = now.status.host.stage not in ("", RestoreStage.PLANNED)
        return Pending(ready.message, ready.reason, is_timed=not is_copying)

    return await until_over(session, made, made.machine_key.name, progress, timeout)


async def _cancel(session: Session, made: MachineRestore) -> bool:
    """What is given up must not come later as a surprise. If it will, this says so."""

    async def attempt() -> bool:
        now = await session.kube.get(MachineRestore, made.key)
        if now and now.status.phase in (RESTORING, SUCCEEDED):
            result = f"restored, and snapshot {now.undo_key.name} keeps its state from before"
            result = "made" if now.spec.new_machine else result
            session.progress.print(f"it is too late to cancel: {now.machine_key.name} is {result}")
            return False
        if now:
            await session.kube.delete(now, unchanged=True)
        return True

    try:
        return await despite_conflicts(attempt)
    except Transient as error:
        if made.uid:
            session.progress.print(f"{made} goes on, as deleting it failed: {error}")
        return False


async def _until_undone(session: Session, made: MachineRestore, shared: list[Object]) -> None:
    """Waits for the Machine to go, so that its name is free again."""

    async def going() -> Pending | None:
        now = await session.kube.get(Machine, made.machine_key)
        if not now or now.metadata.annotations.get(STARTS_FROM) != made.name:
            return None
        if not (now.deleting or await session.kube.get(MachineRestore, made.key)):
            await session.kube.delete(now)  # it came after the restore had ended
        return Pending("removing what was made for it")

    with contextlib.suppress(Fatal, Transient):
        await wait(session, made.machine_key.name, going, FOR_THE_CONTROLLER)
        if not await session.kube.get(Machine, made.machine_key):
            await launch.take_back(session, shared)
