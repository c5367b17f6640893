"""Fetches the objects that a Machine refers to, and those that they refer to."""

import asyncio
from collections.abc import Callable, Iterator

from poollet.api.compute import Machine
from poollet.api.core import Secret
from poollet.api.ipam import Prefix
from poollet.api.meta import Need, Object
from poollet.api.networking import Network, NetworkInterface
from poollet.api.storage import Volume
from poollet.kube.client import Kube
from poollet.kube.errors import Denied, NotServed

# None for an object that does not exist, and a text for one that we may not or can't read.
Inputs = dict[Need, Object | str | None]


async def gather(
    kube: Kube, machine: Machine, cached: Callable[[Need], Object | None], *, with_ignition: bool
) -> Inputs:
    async def fetch(need: Need) -> Object | str | None:
        try:
            return cached(need) or await kube.get(need.kind, need.key)
        except (Denied, NotServed) as error:
            return str(error)

    inputs: Inputs = {}
    needs = set(device_needs(machine))
    if with_ignition and machine.spec.ignition_ref:
        needs.add(Need(Secret, machine.neighbour(machine.spec.ignition_ref.name)))
    while needs:
        found = await asyncio.gather(*map(fetch, needs))
        inputs.update(zip(needs, found, strict=True))
        needs = {need for each in found for need in _further_needs(each)} - inputs.keys()
    return inputs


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


def _further_needs(subject: object) -> Iterator[Need]:
    if isinstance(subject, NetworkInterface):
        yield Need(Network, subject.neighbour(subject.spec.network_ref.name))
        for index, source in enumerate(subject.spec.ips or ()):
            if source.ephemeral:
                yield Need(Prefix, subject.neighbour(subject.prefix_name(index)))
    elif isinstance(subject, Volume):
        for holder in (subject.status.access, subject.spec.encryption):
            if holder and holder.secret_ref:
                yield Need(Secret, subject.neighbour(holder.secret_ref.name))
