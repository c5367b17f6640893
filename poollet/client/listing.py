"""A row for each Machine."""

import asyncio
import contextlib
import ipaddress
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct

from iri.keys import GUEST_READY, HARDWARE_APPLIED, NICS_READY, READY, VOLUMES_READY
from poollet.api import conditions
from poollet.api.compute import GUEST_ADDRESSES, SSH_USER, Machine
from poollet.api.failover import HAS_FORMER_DISKS
from poollet.api.meta import Key
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import NetworkInterface
from poollet.api.reasons import MachineReason
from poollet.base.errors import Fatal
from poollet.client.session import Session
from poollet.kube.client import Kube, Scope


class Row(Struct, rename="camel"):
    """One Machine, as `poollet list` shows it."""

    namespace: str
    name: str
    state: str
    ready: bool | None  # None for a guest without a probe
    addresses: list[str]
    guest_addresses: list[str]  # as the guest tells them
    pool: str
    class_name: str = msgspec.field(name="class")
    created: str
    note: str
    uid: str
    ssh_user: str


async def namespace_to_list(session: Session, asked: str, *, everywhere: bool) -> str:
    """Empty for all, as it is for a user who may see all and has chosen none."""
    if asked and everywhere:
        raise Fatal("give either --namespace or --all-namespaces")
    if everywhere or asked or session.namespace != "default":
        return "" if everywhere else session.namespace
    return "" if await may_list_everywhere(session.kube) else session.namespace


async def may_list_everywhere(kube: Kube) -> bool:
    return await kube.may("list", Machine.group(), Machine.PLURAL)


async def rows_in(session: Session, namespace: str) -> list[Row]:
    """Without a namespace, those of the whole cluster."""
    (machines, _), nics = await asyncio.gather(
        session.kube.list(Machine, Scope(namespace)),
        session.kube.glance(NetworkInterface, Scope(namespace)),
    )
    addresses = await addresses_of(session, namespace, nics)
    return [row_from(machine, addresses) for machine in sorted(machines, key=lambda each: each.key)]


async def row_of(session: Session, machine: Machine) -> Row:
    nics = [await session.kube.get(NetworkInterface, key) for key in nic_keys(machine)]
    found = list(filter(None, nics))
    return row_from(machine, await addresses_of(session, machine.key.namespace, found))


async def addresses_of(
    session: Session, namespace: str, nics: Sequence[NetworkInterface]
) -> dict[Key, list[str]]:
    """Under IronCore, a NIC's status has them only if a network provider runs."""
    ranges: dict[Key, str | None] = {}
    if any(nic.spec.ips and not nic.status.ips for nic in nics):
        prefixes, _ = await session.kube.list(Prefix, Scope(namespace))
        ranges = {prefix.key: prefix.spec.prefix for prefix in prefixes}

    def asked_for(nic: NetworkInterface) -> Iterator[str]:
        for index, source in enumerate(nic.spec.ips or ()):
            if address := source.value or ranges.get(nic.neighbour(nic.prefix_name(index))):
                yield address.partition("/")[0]

    return {nic.key: nic.status.ips or list(asked_for(nic)) for nic in nics}


def row_from(machine: Machine, addresses: Mapping[Key, list[str]]) -> Row:
    status = machine.status
    probed = conditions.find(status.conditions, GUEST_READY)
    return Row(
        namespace=machine.key.namespace,
        name=machine.name,
        state="Terminating" if machine.deleting else status.state or "Pending",
        ready=probed.status == "True" and status.state == "Running" if probed else None,
        addresses=[ip for key in nic_keys(machine) for ip in addresses.get(key, ())],
        guest_addresses=_addresses_in(machine.metadata.annotations.get(GUEST_ADDRESSES, "")),
        pool=machine.pool,
        class_name=machine.spec.machine_class_ref.name,
        created=machine.metadata.creation_timestamp or "",
        note=_note(machine),
        uid=machine.uid,
        ssh_user=machine.metadata.annotations.get(SSH_USER, ""),
    )


def nic_keys(machine: Machine) -> list[Key]:
    entries = machine.spec.network_interfaces
    return [machine.neighbour(machine.object_name(entry)) for entry in entries]


def _addresses_in(text: str) -> list[str]:
    """Whoever may edit the Machine can write anything there."""
    addresses = []
    for part in text.split(",")[:16]:
        with contextlib.suppress(ValueError):
            addresses.append(str(ipaddress.ip_address(part.partition("%")[0])))
    return addresses


def _note(machine: Machine) -> str:
    """The reasons of what is amiss."""
    kinds = (READY, HARDWARE_APPLIED, VOLUMES_READY, NICS_READY, HAS_FORMER_DISKS)
    amiss = [each for each in machine.status.conditions if each.type in kinds and each.message]
    plain = (MachineReason.PENDING, MachineReason.TERMINATING)
    return ",".join(dict.fromkeys(each.reason for each in amiss if each.reason not in plain))
