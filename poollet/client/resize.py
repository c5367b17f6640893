"""Gives a Machine another class, or larger disks. The controller undoes what its host refuses."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from iri.keys import HARDWARE_APPLIED, READY
from poollet.api import conditions
from poollet.api.compute import Machine, MachineClass, VolumeEntry
from poollet.api.conditions import Condition
from poollet.api.meta import Key
from poollet.api.operations.resizes import RESIZE_REFUSED, Resize, refusal_of, with_disk_sizes
from poollet.api.quantity import exactly, whole
from poollet.api.reasons import MachineReason
from poollet.api.storage import Volume, VolumeClass
from poollet.base.errors import Fatal, Transient
from poollet.client.guest.subresources import explanation_behind, subresource_of
from poollet.client.launching.classes import class_named, class_with, remove_if_unused
from poollet.client.machine_waiting import pending_of
from poollet.client.session import Session
from poollet.client.sizes import is_relative, size_in
from poollet.client.waiting import Pending, follow
from poollet.kube.errors import Conflict
from poollet.kube.retries import despite_conflicts

# In seconds.
_FOR_THE_UNDO = 20.0
_TO_TAKE_IT = 15.0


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


async def resize(
    session: Session,
    machine: Machine,
    new_class: MachineClass | None,
    sizes: Mapping[str, str],
    timeout: float | None,
) -> Machine:
    """The class and the local disks change by one write. A Volume can't shrink, so it is last."""
    entries = [entry for entry in machine.spec.volumes if entry.name in sizes]
    volumes = {}
    for entry in entries:
        if name := machine.object_name(entry):
            volumes[entry.name] = await _growable(
                session, machine.neighbour(name), sizes[entry.name]
            )
    change = Resize(
        machine_class=(machine.spec.machine_class_ref.name, new_class.name) if new_class else None,
        disks={e.name: (e.size_limit, sizes[e.name]) for e in entries if e.name not in volumes},
    )
    if change != Resize():
        async with _with_class(session, new_class):
            machine = await _change(session, machine, change, timeout)
    for name, volume in volumes.items():
        await _grow(session, volume, sizes[name], timeout)
    return machine


@contextlib.asynccontextmanager
async def _with_class(session: Session, new: MachineClass | None) -> AsyncIterator[None]:
    """Makes a class that is new, and removes it again if it was made in vain."""
    ours = new if new and not new.uid else None
    try:
        try:
            if ours:
                await session.kube.create(ours)
        except Conflict:
            ours = None
        yield
    except (Fatal, Transient, asyncio.CancelledError):
        if ours and (made := await session.kube.get(MachineClass, ours.key)):
            await remove_if_unused(session, made)
        raise


async def _change(
    session: Session, machine: Machine, change: Resize, timeout: float | None
) -> Machine:
    async def write() -> Machine:
        now = await session.kube.get(Machine, machine.key)
        if not now or now.uid != machine.uid:
            raise Fatal(f"{machine.name} was deleted meanwhile")
        spec: dict[str, Any] = {}
        if change.machine_class:
            spec["machineClassRef"] = {"name": change.machine_class[1]}
        if change.disks:
            spec["volumes"] = with_disk_sizes(now, {n: new for n, (_, new) in change.disks.items()})
        return await session.kube.patch(
            now, {"metadata": {"annotations": change.annotations}, "spec": spec}
        )

    async def check(now: Machine) -> Pending | None:
        if not now.is_current:
            return pending_of(now)
        if why := now.metadata.annotations.get(RESIZE_REFUSED):
            raise Fatal(f"{why}. It stays as it was")
        refusal = refusal_of(now, change)
        return Pending(refusal.message, refusal.reason, _FOR_THE_UNDO) if refusal else None

    changed = await despite_conflicts(write)
    if not (timeout and machine.status.machine_id):
        return changed
    return await follow(session, changed, check, timeout)


async def not_in_force(session: Session, machine: Machine) -> Condition | None:
    """Why its new size may need a restart. A guest gets some time to take what was hot-plugged."""

    def unapplied(now: Machine) -> Condition | None:
        found = conditions.find(now.status.conditions, HARDWARE_APPLIED)
        return found if found and found.status != "True" else None

    async def check(now: Machine) -> Pending | None:
        found = unapplied(now)
        is_awaited = found and found.reason == MachineReason.NOT_TAKEN
        return Pending("waiting for the guest to use its new size") if is_awaited else None

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_TO_TAKE_IT):
            return unapplied(await follow(session, machine, check, 2 * _TO_TAKE_IT))
    return unapplied(await session.machine(str(machine.key)))


async def disk_sizes(session: Session, machine: Machine, asked: Sequence[str]) -> dict[str, str]:
    """From VOLUME=SIZE, by each volume's name."""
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
        sizes[name] = exactly(wanted)
    return sizes


async def _size_of(session: Session, machine: Machine, entry: VolumeEntry, *, exact: bool) -> int:
    """0 if it is not known. Only its host knows that of a disk that names none."""
    if disk := entry.local_disk or entry.empty_disk:
        on_host = 0
        if exact and machine.status.machine_id:
            reported = await explanation_behind(await subresource_of(session, machine, "explain"))
            on_host = reported.disk_sizes.get(entry.name, 0)
        return max(on_host, whole(disk.size_limit or 0))
    key = machine.neighbour(machine.object_name(entry))
    volume = await session.kube.get(Volume, key)
    if not volume:
        raise Fatal(f"there is no Volume {key}")
    return _size_of_volume(volume)


def _size_of_volume(volume: Volume) -> int:
    sizes = volume.status.resources if volume.is_served_by_controller else volume.spec.resources
    return whole(sizes.get("storage", 0))


async def _growable(session: Session, key: Key, size: str) -> Volume:
    volume = await session.kube.get(Volume, key)
    if not volume:
        raise Fatal(f"there is no Volume {key}")
    if volume.is_served_by_controller and whole(size) > _size_of_volume(volume):
        volume_class = await session.kube.get(VolumeClass, Key("", volume.class_name))
        if not (volume_class and volume_class.resize_policy == "ExpandOnly"):
            raise Fatal(
                f"{volume} can't grow: its VolumeClass {volume.class_name} is not ExpandOnly"
            )
    return volume


async def _grow(session: Session, volume: Volume, size: str, timeout: float | None) -> None:
    async def check(now: Volume) -> Pending | None:
        ready = conditions.find(now.status.conditions, READY)
        has_grown = _size_of_volume(now) >= whole(size)
        return None if has_grown else Pending((ready and ready.message) or "growing")

    await session.edit(volume, {"spec": {"resources": {"storage": size}}})
    if not volume.is_served_by_controller:
        session.progress.print(
            f"{volume} asks for {size}. The guest sees that once its provider has grown it"
        )
    elif timeout:
        await follow(session, volume, check, timeout)
