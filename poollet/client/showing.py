"""All that matters of one Machine."""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from iri.images import shown
from poollet.api import conditions
from poollet.api.compute import DeviceStatus, Machine, MachineClass, NicEntry, VolumeEntry
from poollet.api.explanation import Explanation
from poollet.api.failover import HAS_FORMER_DISKS, Failover, failover_of, failover_problem
from poollet.api.meta import Key
from poollet.api.networks.networking import NetworkInterface
from poollet.api.profiles import PROFILE
from poollet.api.quantity import whole
from poollet.api.snapshots import MachineSnapshot, boot_problem_of, booted_backup_of
from poollet.api.storage import Volume
from poollet.api.trash import is_protected
from poollet.client.data.snapshots import short_name, snapshots_of
from poollet.client.guest.subresources import explanation_of
from poollet.client.listing import Row, addresses_of, row_of
from poollet.client.session import Session
from poollet.kube.errors import Denied, NotServed


class Disk(Struct):
    """One of its disks."""

    name: str
    size: int  # 0 if its host does not tell
    source: str
    state: str


class Nic(Struct):
    """One of its NICs."""

    name: str
    network: str
    mac: str
    addresses: list[str]
    state: str


class Details(Row):
    """One Machine, as `poollet show` has it."""

    cpus: int
    memory: int
    profile: str
    vm: str
    protected: bool
    disks: list[Disk]
    nics: list[Nic]
    snapshots: list[str]
    last_backup: str  # when the newest of those that is backed up was taken
    booted_backup: str  # the same for the newest backup that is known to boot
    boot_problem: str  # of the newest that was tried
    failover: str  # what it asks for, and why it would not get that
    former_disks: str
    waits_for: list[str]


async def details_of(session: Session, machine: Machine) -> Details:
    row, explanation, machine_class, snapshots = await asyncio.gather(
        row_of(session, machine),
        explanation_of(session, machine),
        session.kube.get(MachineClass, Key("", machine.spec.machine_class_ref.name)),
        _snapshots(session, machine),
    )
    size = machine_class.capabilities if machine_class else {}
    spec = machine.spec
    former = conditions.find(machine.status.conditions, HAS_FORMER_DISKS)
    return Details(
        **msgspec.structs.asdict(row),
        cpus=whole(size.get("cpu", 0)),
        memory=whole(size.get("memory", 0)),
        profile=machine.metadata.annotations.get(PROFILE, ""),
        vm=explanation.vm,
        protected=is_protected(machine),
        disks=[await _disk(session, machine, each, explanation) for each in spec.volumes],
        nics=[await _nic(session, machine, each, explanation) for each in spec.network_interfaces],
        snapshots=[_named(each, machine) for each in snapshots],
        last_backup=max((s.status.taken_at or "" for s in snapshots if s.has_backup), default=""),
        booted_backup=booted_backup_of(snapshots),
        boot_problem=boot_problem_of(snapshots),
        failover=_failover_of(machine),
        former_disks=former.message if former else "",
        waits_for=explanation.waits_for,
    )


def _named(snapshot: MachineSnapshot, machine: Machine) -> str:
    state = "" if snapshot.is_ready else f" ({snapshot.status.state or 'Pending'})"
    return short_name(snapshot.name, machine.name) + state


def _failover_of(machine: Machine) -> str:
    if problem := failover_problem(machine):
        return f"at risk: {problem}"
    words = {Failover.RESTART: "yes", Failover.FROM_BACKUP: "yes, from its newest backup"}
    return words.get(failover_of(machine), "")


async def _snapshots(session: Session, machine: Machine) -> list[MachineSnapshot]:
    with contextlib.suppress(Denied, NotServed):
        return await snapshots_of(session, machine)
    return []


async def _disk(session: Session, machine: Machine, entry: VolumeEntry, told: Explanation) -> Disk:
    state = _state_of(entry.name, machine.status.volumes)
    if name := machine.object_name(entry):
        volume = await session.kube.get(Volume, machine.neighbour(name))
        sizes = (volume.spec.resources | volume.status.resources) if volume else {}
        return Disk(entry.name, whole(sizes.get("storage", 0)), f"Volume {name}", state)
    size = told.disk_sizes.get(entry.name) or whole(entry.size_limit or 0)
    image = shown(entry.local_disk.image) if entry.local_disk else ""
    return Disk(entry.name, size, image or "local", state)


async def _nic(session: Session, machine: Machine, entry: NicEntry, told: Explanation) -> Nic:
    nic = await session.kube.get(NetworkInterface, machine.neighbour(machine.object_name(entry)))
    addresses = (await addresses_of(session, nic.key.namespace, [nic]))[nic.key] if nic else []
    state = _state_of(entry.name, machine.status.network_interfaces)
    network = nic.network_key.name if nic else ""
    return Nic(entry.name, network, told.macs.get(entry.name, ""), addresses, state)


def _state_of(name: str, statuses: Sequence[DeviceStatus]) -> str:
    return next((each.state for each in statuses if each.name == name), "") or "Pending"
