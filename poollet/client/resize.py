"""Gives a Machine another class, or larger disks. What its host refuses is undone."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any

from iri.keys import HARDWARE_APPLIED, READY, VOLUMES_READY
from poollet.api import conditions
from poollet.api.compute import Machine, MachineClass, VolumeEntry
from poollet.api.meta import Key
from poollet.api.quantity import exactly, whole
from poollet.api.reasons import KEEPS_ITS_SIZE, MachineReason
from poollet.api.storage import Volume, VolumeClass
from poollet.base.errors import Fatal, Transient
from poollet.client.classes import class_named, class_with, remove_if_unused
from poollet.client.doors import door_of, explanation_behind
from poollet.client.session import Session
from poollet.client.sizes import is_relative, size_in
from poollet.client.waiting import is_current, wait_until
from poollet.kube.errors import Conflict, Denied

# In seconds.
_TIME_FOR_A_NEW_CLASS = 5.0
_LOOK_EVERY = 0.2


async def wanted_class(
    session: Session, machine: Machine, name: str, cpus: str, memory: str
) -> MachineClass:
    """A size that is not given stays as it is."""
    if await session.is_under_ironcore():
        raise Fatal("under IronCore a Machine's class can't change: make a new Machine")
    if name:
        return await class_named(session, name)
    size: dict[str, str | int] = {}
    present = await session.kube.get(MachineClass, Key("", machine.spec.machine_class_ref.name))
    if present:
        size |= present.capabilities
    if cpus:
        size["cpu"] = cpus
    if memory:
        now = whole(size["memory"]) if "memory" in size else None
        size["memory"] = exactly(size_in("--memory", memory, now))
    return await class_with(session, size)


async def change_class(
    session: Session, machine: Machine, new: MachineClass, timeout: float | None
) -> Machine:
    made = None
    if not new.uid:
        with contextlib.suppress(Conflict):
            made = await session.kube.create(new)
    try:
        changed = await session.edit(machine, _in_class(new.name))
        if not (timeout and machine.status.machine_id):
            return changed
        changed = await _answer_of_host(session, changed, timeout)
        if refusal := _refusal_in(changed):
            undone = await session.edit(changed, _in_class(machine.spec.machine_class_ref.name))
            await wait_until(session, undone, is_current, timeout)
            raise Fatal(f"{refusal}. It stays as it was")
        return changed
    except (Fatal, Transient):
        if made:
            await remove_if_unused(session, made)
        raise


def may_need_restart(machine: Machine) -> bool:
    """Trouble with its profile can hide that a new size waits."""
    applied = conditions.find(machine.status.conditions, HARDWARE_APPLIED)
    return applied is not None and applied.status != "True"


async def disk_sizes(session: Session, machine: Machine, asked: Sequence[str]) -> dict[int, str]:
    """From VOLUME=SIZE, by each volume's place in the Machine."""
    names = [entry.name for entry in machine.spec.volumes]
    sizes = {}
    for text in asked:
        name, _, size = text.rpartition("=")
        if not name and len(names) == 1:
            name = names[0]
        if name not in names:
            raise Fatal(f"--disk takes VOLUME=SIZE, and {machine.name} has: {', '.join(names)}")
        entry = machine.spec.volumes[names.index(name)]
        present = await _size_of(session, machine, entry, exact=is_relative(size))
        wanted = size_in("--disk", size, present or None)
        if wanted < present:
            raise Fatal(f'volume "{name}" is larger than {size}, and a disk can\'t shrink')
        sizes[names.index(name)] = exactly(wanted)
    return sizes


async def _size_of(session: Session, machine: Machine, entry: VolumeEntry, *, exact: bool) -> int:
    """0 if it is not known. Only its host knows that of a disk that names none."""
    if disk := entry.local_disk or entry.empty_disk:
        on_host = 0
        if exact and machine.status.machine_id:
            told = await explanation_behind(await door_of(session, machine, "explain"))
            on_host = told.disk_sizes.get(entry.name, 0)
        return max(on_host, whole(disk.size_limit or 0))
    key = machine.neighbour(machine.object_name(entry))
    volume = await session.kube.get(Volume, key)
    if not volume:
        raise Fatal(f"there is no Volume {key}")
    return _size_of_volume(volume)


def _size_of_volume(volume: Volume) -> int:
    sizes = volume.status.resources if volume.is_served_by_controller else volume.spec.resources
    return whole(sizes.get("storage", 0))


async def grow_disk(
    session: Session, machine: Machine, index: int, size: str, timeout: float | None
) -> Machine:
    entry = machine.spec.volumes[index]
    disk = entry.local_disk or entry.empty_disk
    if not disk:
        await _grow_volume(session, machine.neighbour(machine.object_name(entry)), size, timeout)
        return machine
    path = "localDisk/sizeLimit" if entry.local_disk else "emptyDisk/sizeLimit"
    changed = await session.edit_entry(machine, index, path, size)
    if not (timeout and machine.status.machine_id):
        return changed
    changed = await wait_until(session, changed, is_current, timeout)
    before = conditions.find(machine.status.conditions, VOLUMES_READY)
    after = conditions.find(changed.status.conditions, VOLUMES_READY)
    if after and after.status == "False" and not (before and before.message == after.message):
        try:
            await session.edit_entry(changed, index, path, str(disk.size_limit or ""))
        except Denied:  # a quota lets no sizeLimit go down
            raise Fatal(f"{machine.name}: {after.message}. It goes on asking for {size}") from None
        raise Fatal(f"{machine.name}: {after.message}")
    return changed


async def _grow_volume(session: Session, key: Key, size: str, timeout: float | None) -> None:
    volume = await session.kube.get(Volume, key)
    if not volume:
        raise Fatal(f"there is no Volume {key}")
    if volume.is_served_by_controller and whole(size) > _size_of_volume(volume):
        volume_class = await session.kube.get(VolumeClass, Key("", volume.class_name))
        if not (volume_class and volume_class.resize_policy == "ExpandOnly"):
            raise Fatal(
                f"{volume} can't grow: its VolumeClass {volume.class_name} is not ExpandOnly"
            )
    await session.kube.patch(volume, {"spec": {"resources": {"storage": size}}})
    if not volume.is_served_by_controller:
        session.news.say(
            f"{volume} asks for {size}. The guest sees that once its provider has grown it"
        )
    elif timeout:
        await _until_grown(session, key, whole(size), timeout)


async def _until_grown(session: Session, key: Key, size: int, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while volume := await session.kube.get(Volume, key):
        if _size_of_volume(volume) >= size:
            return
        if time.monotonic() > deadline:
            ready = conditions.find(volume.status.conditions, READY)
            raise Fatal(f"{volume} has not grown: {ready.message if ready else 'no answer'}")
        await asyncio.sleep(_LOOK_EVERY)
    raise Fatal(f"Volume {key} was deleted meanwhile")


def _in_class(name: str) -> dict[str, Any]:
    return {"spec": {"machineClassRef": {"name": name}}}


async def _answer_of_host(session: Session, machine: Machine, timeout: float) -> Machine:
    """A class that is new may reach the host a moment after the Machine's change."""
    patient_until = time.monotonic() + _TIME_FOR_A_NEW_CLASS

    def has_answer(now: Machine) -> bool:
        applied = conditions.find(now.status.conditions, HARDWARE_APPLIED)
        lacks_class = applied is not None and applied.reason == MachineReason.CLASS_NOT_READY
        return is_current(now) and (not lacks_class or time.monotonic() > patient_until)

    return await wait_until(session, machine, has_answer, timeout)


def _refusal_in(machine: Machine) -> str:
    applied = conditions.find(machine.status.conditions, HARDWARE_APPLIED)
    return applied.message if applied and applied.reason in KEEPS_ITS_SIZE else ""
