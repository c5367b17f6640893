"""Brings a Machine that exists back to a snapshot or a backup."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

import msgspec

from iri.keys import VOLUMES_READY
from poollet.api import conditions
from poollet.api.compute import Machine, VolumeEntry
from poollet.api.restores import (
    RESTORE,
    RESTORE_PROBLEM,
    RESTORED,
    RestoreRequest,
    open_restore,
    parse_request,
)
from poollet.api.storage import Volume
from poollet.base.errors import Fatal, Transient
from poollet.client import resize
from poollet.client.classes import class_named
from poollet.client.power import later_than
from poollet.client.session import Session
from poollet.client.waiting import has_its_power, is_current, wait_until
from poollet.kube.errors import Denied, Rejected

_FOR_A_DISK = 60.0  # seconds


def request_for(machine: Machine | None, **source: str) -> RestoreRequest:
    annotations = machine.metadata.annotations if machine else {}
    earlier = (parse_request(annotations.get(key, "")) for key in (RESTORE, RESTORED))
    return RestoreRequest(at=later_than(each.at for each in earlier if each), **source)


def is_restored(machine: Machine) -> bool:
    return not open_restore(machine) and has_its_power(machine)


async def restore(
    session: Session,
    machine: Machine,
    request: RestoreRequest,
    then: Machine,
    disks: Mapping[str, int],
    timeout: float | None,
) -> None:
    """`then` is the Machine as it was, which had those disks. A disk that it got since stays."""
    if open_restore(machine):
        raise Fatal(f"a restore of {machine.name} is under way: its annotation {RESTORE} has it")
    before = machine
    listed = {entry.name for entry in machine.spec.volumes}
    missing = [each for each in then.spec.volumes if each.name in disks.keys() - listed]
    await _require_volumes(session, machine, missing, is_from_backup=bool(request.backup))
    patience = timeout or _FOR_A_DISK
    try:
        machine = await _with_volumes(session, machine, missing, patience)
        machine = await _with_class_of(session, machine, then, patience)
        machine = await session.edit(
            machine, {"metadata": {"annotations": {RESTORE: str(request)}}}
        )
        if not timeout:
            return
        machine = await wait_until(session, machine, lambda now: not open_restore(now), timeout)
    except (Fatal, Transient, asyncio.CancelledError):
        await _withdraw(session, before, request)
        raise

    if problem := machine.metadata.annotations.get(RESTORE_PROBLEM):
        await _put_class_back(session, before)
        if missing:
            await session.edit(before, {"spec": {"volumes": before.spec.volumes}})
        raise Fatal(f"{machine.name} keeps its present state: {problem}")
    await wait_until(session, machine, has_its_power, timeout)


async def _require_volumes(
    session: Session, machine: Machine, entries: Sequence[VolumeEntry], *, is_from_backup: bool
) -> None:
    """Only a backup can fill one that is made anew."""
    for entry in entries:
        name = machine.object_name(entry)
        is_needed = name and not (is_from_backup and entry.ephemeral)
        if is_needed and not await session.kube.get(Volume, machine.neighbour(name)):
            raise Fatal(
                f'{machine.name} is not restored: its "{entry.name}", Volume {name}, is gone'
            )


async def _with_volumes(
    session: Session, machine: Machine, missing: Sequence[VolumeEntry], timeout: float
) -> Machine:
    """A removed disk is kept for as long as a snapshot has a part in it."""
    if not missing:
        return machine
    session.news.say(f"it gets its volumes back: {', '.join(each.name for each in missing)}")
    taken = {entry.device for entry in machine.spec.volumes}
    volumes = [*machine.spec.volumes, *(_on_free_device(each, taken) for each in missing)]
    machine = await session.kube.patch(machine, {"spec": {"volumes": volumes}})

    def has_them(now: Machine) -> bool:
        return is_current(now) and conditions.is_true(now.status.conditions, VOLUMES_READY)

    return await wait_until(session, machine, has_them, min(timeout, _FOR_A_DISK))


def _on_free_device(entry: VolumeEntry, taken: set[str]) -> VolumeEntry:
    return msgspec.structs.replace(entry, device="") if entry.device in taken else entry


async def _with_class_of(
    session: Session, machine: Machine, then: Machine, timeout: float
) -> Machine:
    """Its data matters more than its size."""
    name = then.spec.machine_class_ref.name
    if name == machine.spec.machine_class_ref.name:
        return machine
    try:
        machine = await resize.change_class(
            session, machine, await class_named(session, name), timeout
        )
        session.news.say(f"it gets its class back: {name}")
    except (Fatal, Denied, Rejected) as error:
        session.news.say(f"it keeps its present class: {error}")
    return machine


async def _put_class_back(session: Session, before: Machine) -> None:
    await session.edit(before, {"spec": {"machineClassRef": before.spec.machine_class_ref}})


async def _withdraw(session: Session, before: Machine, request: RestoreRequest) -> None:
    """Or it could begin much later. The host finishes one that has begun."""
    with contextlib.suppress(Transient):
        now = await session.kube.get(Machine, before.key)
        if now and open_restore(now) == str(request):
            await session.edit(now, {"metadata": {"annotations": {RESTORE: None}}})
            session.news.say("the restore is withdrawn, unless its host has begun to replace disks")
        await _put_class_back(session, before)
