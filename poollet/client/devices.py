"""Adds a disk or a NIC to a Machine, or removes one."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from iri.keys import NICS_READY, VOLUMES_READY
from poollet.api import conditions
from poollet.api.compute import DeviceStatus, Machine, NicEntry, VolumeEntry
from poollet.api.meta import DNS_LABEL
from poollet.api.profiles import PROFILE, MachineProfile, ProfileSpec
from poollet.api.reasons import MachineReason
from poollet.base.errors import Fatal, Transient
from poollet.base.text import nearest
from poollet.client.session import Session
from poollet.client.waiting import Pending, follow
from poollet.kube.retries import despite_conflicts

Entry = NicEntry | VolumeEntry
_ON_ITS_WAY = ("Pending", "Waiting", "Leaving", "Migrating", MachineReason.VOLUME_BEING_MADE)
_FOR_AN_OBSTACLE = 20.0  # seconds


class Kind(NamedTuple):
    """Where a Machine has the devices of one kind."""

    noun: str
    field: str
    condition: str
    entries: Callable[[Machine], Sequence[Entry]]
    statuses: Callable[[Machine], Sequence[DeviceStatus]]


DISK = Kind("disk", "volumes", VOLUMES_READY, lambda m: m.spec.volumes, lambda m: m.status.volumes)
NIC = Kind(
    "NIC",
    "networkInterfaces",
    NICS_READY,
    lambda machine: machine.spec.network_interfaces,
    lambda machine: machine.status.network_interfaces,
)


def require_new(machine: Machine, kind: Kind, name: str) -> None:
    if not DNS_LABEL.fullmatch(name):
        raise Fatal(f"{name[:80]!r} can't name a {kind.noun}: use up to 63 of a-z, 0-9 and -")
    if any(each.name == name for each in kind.entries(machine)):
        raise Fatal(f'{machine.name} has a {kind.noun} "{name}" already')


def find(machine: Machine, kind: Kind, name: str) -> Entry:
    by_name = {each.name: each for each in kind.entries(machine)}
    if name not in by_name:
        raise Fatal(f"{machine.name} has no {kind.noun} {name[:80]!r}{nearest(name, by_name)}")
    return by_name[name]


async def require_removable(session: Session, machine: Machine, disk: VolumeEntry) -> None:
    if disk.local_disk and disk.local_disk.image:
        raise Fatal(f'disk "{disk.name}" is from an image, so it goes only with {machine.name}')
    boot_order = (await _profile_of(session, machine)).boot_order
    if not boot_order and disk.name == machine.spec.volumes[0].name:
        raise Fatal(f'{machine.name} boots from "{disk.name}", its first disk')
    if disk.name in boot_order:
        raise Fatal(
            f'{machine.name} boots from "{disk.name}": take it off its profile\'s bootOrder'
        )


async def waits_for_restart(session: Session, machine: Machine, kind: Kind, name: str) -> bool:
    if kind is not DISK or machine.status.state != "Running":
        return False
    return (await _profile_of(session, machine)).bus_of(name) == "sata"


async def add(
    session: Session, machine: Machine, kind: Kind, entry: Entry, timeout: float | None
) -> None:
    """One that does not come is taken off again, so that it does not come later as a surprise."""

    def with_it(now: Machine) -> list[Entry]:
        require_new(now, kind, entry.name)
        return [*kind.entries(now), entry]

    machine = await _edit(session, machine, kind, with_it)
    try:
        await _until(session, machine, kind, entry.name, "Attached", timeout)
    except (Fatal, Transient, asyncio.CancelledError):
        await _edit(session, machine, kind, lambda now: _without(now, kind, entry.name))
        session.progress.print(f'{kind.noun} "{entry.name}" is taken off again')
        raise


async def remove(
    session: Session, machine: Machine, kind: Kind, name: str, timeout: float | None
) -> None:
    machine = await _edit(session, machine, kind, lambda now: _without(now, kind, name))
    try:
        await _until(session, machine, kind, name, None, timeout)
    except Fatal as error:
        raise Fatal(f"{error}. It goes once the guest lets go of it, or stops") from None


def _without(machine: Machine, kind: Kind, name: str) -> list[Entry]:
    return [each for each in kind.entries(machine) if each.name != name]


async def _edit(
    session: Session, machine: Machine, kind: Kind, entries: Callable[[Machine], list[Any]]
) -> Machine:
    async def write() -> Machine:
        now = await session.kube.get(Machine, machine.key)
        if not now or now.uid != machine.uid:
            raise Fatal(f"{machine.name} was deleted meanwhile")
        return await session.kube.patch(now, {"spec": {kind.field: entries(now)}})

    return await despite_conflicts(write)


async def _until(
    session: Session,
    machine: Machine,
    kind: Kind,
    name: str,
    state: str | None,
    timeout: float | None,
) -> None:
    async def check(now: Machine) -> Pending | None:
        if not now.is_current or now.metadata.generation < machine.metadata.generation:
            return Pending(f"waiting for pool {now.pool}")
        if next((each.state for each in kind.statuses(now) if each.name == name), None) == state:
            return None
        said = conditions.find(now.status.conditions, kind.condition) or now.ready
        is_obstacle = state and said.message and said.reason not in _ON_ITS_WAY
        message = said.message or f'waiting for {kind.noun} "{name}"'
        return Pending(message, said.reason, _FOR_AN_OBSTACLE if is_obstacle else None)

    if timeout:
        await follow(session, machine, check, timeout)


async def _profile_of(session: Session, machine: Machine) -> ProfileSpec:
    key = machine.neighbour(machine.metadata.annotations.get(PROFILE, ""))
    profile = await session.kube.get(MachineProfile, key)
    return profile.spec if profile else ProfileSpec()
