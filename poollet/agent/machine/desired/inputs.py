"""Fetches the objects that a Machine refers to, and those that they refer to."""

from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from poollet.agent.machine.desired.profile import profile_need
from poollet.api.compute import Machine, pool_label
from poollet.api.core import Secret
from poollet.api.meta import POOL_LABEL, Key, Need, Object
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.operations.restores import FETCHING, STARTS_FROM, MachineRestore
from poollet.api.snapshots import BackupTarget
from poollet.api.storage import Volume
from poollet.base.tasks import several_at_once
from poollet.kube.errors import Denied, NotServed


class Unreadable(NamedTuple):
    """Stands for an object that we may not read, or whose kind is not served."""

    why: str


Inputs = dict[Need, Object | Unreadable | None]  # None for an object that does not exist
Getter = Callable[[Need], Awaitable[Object | None]]

_REQUESTS_AT_ONCE = 2  # each takes a connection


async def gather(machine: Machine, get: Getter, *, with_ignition: bool) -> Inputs:
    inputs = await gather_direct(machine, get, with_ignition=with_ignition)
    await add_indirect(inputs, get)
    return inputs


async def gather_direct(machine: Machine, get: Getter, *, with_ignition: bool) -> Inputs:
    """What the Machine itself names."""
    needs = set(device_needs(machine))
    if with_ignition and machine.spec.ignition_ref:
        needs.add(Need(Secret, machine.neighbour(machine.spec.ignition_ref.name)))
    if profile := profile_need(machine):
        needs.add(profile)
    if with_ignition and (restore := machine.metadata.annotations.get(STARTS_FROM)):
        needs.add(Need(MachineRestore, machine.neighbour(restore)))
    return await _fetch(needs, get)


async def add_indirect(inputs: Inputs, get: Getter) -> None:
    """Adds what the inputs refer to, such as a NIC's Network."""
    while True:
        named = {need for subject in inputs.values() for need in _further_needs(subject)}
        missing = named - inputs.keys()
        if not missing:
            return
        inputs.update(await _fetch(missing, get))


async def _fetch(needs: set[Need], get: Getter) -> Inputs:
    found: Inputs = {}

    async def fetch(need: Need) -> None:
        try:
            found[need] = await get(need)
        except (Denied, NotServed) as error:
            found[need] = Unreadable(str(error))

    await several_at_once(map(fetch, needs), _REQUESTS_AT_ONCE)
    return found


def device_needs(machine: Machine) -> Iterator[Need]:
    for nic in machine.spec.network_interfaces:
        yield Need(NetworkInterface, machine.neighbour(machine.object_name(nic)))
    for volume in machine.spec.volumes:
        if name := machine.object_name(volume):
            yield Need(Volume, machine.neighbour(name))


def is_namesake(subject: NetworkInterface | Volume, machine: Machine) -> bool:
    """Whether it merely has the name of an ephemeral device of the Machine."""
    spec = machine.spec
    entries = spec.volumes if isinstance(subject, Volume) else spec.network_interfaces
    ephemeral = (machine.object_name(entry) for entry in entries if entry.ephemeral)
    return subject.name in ephemeral and not subject.is_controlled_by(machine)


def is_claimed_elsewhere(subject: NetworkInterface | Volume, machine: Machine) -> bool:
    """Whether another pool holds it. After a restore, that one may still run the Machine."""
    holder = subject.metadata.labels.get(POOL_LABEL)
    return bool(subject.claim and holder and holder != pool_label(machine.pool))


def _further_needs(subject: object) -> Iterator[Need]:
    if isinstance(subject, NetworkInterface):
        yield Need(Network, subject.network_key)
        for index, source in enumerate(subject.spec.ips or ()):
            if source.ephemeral:
                yield Need(Prefix, subject.neighbour(subject.prefix_name(index)))
    elif isinstance(subject, MachineRestore):
        if subject.spec.backup and subject.status.phase == FETCHING:
            yield Need(BackupTarget, Key("", subject.spec.backup.target_ref.name))
    elif isinstance(subject, BackupTarget):
        yield Need(Secret, subject.secret_key)
    elif isinstance(subject, Volume):
        for holder in (subject.status.access, subject.spec.encryption):
            if holder and holder.secret_ref:
                yield Need(Secret, subject.neighbour(holder.secret_ref.name))
