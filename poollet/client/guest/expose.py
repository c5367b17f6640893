"""Gives a Machine or a fleet a public address, and opens its ports."""

import re
from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from iri.keys import OVN, PLUGIN, READY
from poollet.api import conditions
from poollet.api.compute import Machine, MachineSpec
from poollet.api.fleets import FLEET_KINDS, FLEET_LABEL, Fleet
from poollet.api.meta import LabelSelector, Object, ObjectMeta, Ref, label_value
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.networks.policies import (
    ONLY_OUTSIDE,
    IngressRule,
    NetworkPolicy,
    NetworkPolicySpec,
    PolicyPort,
)
from poollet.api.networks.services import BalancedPort, LoadBalancer, LoadBalancerSpec
from poollet.base.errors import Fatal
from poollet.client.session import Session
from poollet.client.waiting import Pending, follow
from poollet.kube.client import named

_PORT = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(tcp|udp|sctp))?", re.IGNORECASE)
T = TypeVar("T", bound=Object)
_MANAGER = "poollet-expose"
_EXPOSED = "poollet.dev/exposed"  # a label of the NIC: its own UID
_FOR_THE_POLICY = 30.0  # seconds; it must be in force before the address is


def port_in(text: str) -> BalancedPort:
    found = _PORT.fullmatch(text.strip())
    if not found or not 0 < int(found[1]) <= int(found[2] or found[1]) < 65536:
        raise Fatal(f"{text[:40]!r} is no port like 80, 53/udp or 8000-8010")
    end = int(found[2]) if found[2] else None
    return BalancedPort(port=int(found[1]), end_port=end, protocol=(found[3] or "tcp").upper())


async def expose(
    session: Session, name: str, ports: Sequence[BalancedPort], timeout: float | None
) -> str:
    """Gives the address, if it waits. A second call replaces the ports of the first."""
    made = await _make(session, name, ports)
    if not timeout:
        return ""
    made = await follow(session, made, _not_in_force, timeout, name)
    return (
        made.status.virtual_ip or ""
        if isinstance(made, NetworkInterface)
        else ", ".join(made.status.ips)
    )


async def _make(
    session: Session, name: str, ports: Sequence[BalancedPort]
) -> NetworkInterface | LoadBalancer:
    for kind in FLEET_KINDS:
        if fleet := await session.kube.get(kind, session.key(name)):
            return await _expose_fleet(session, fleet, ports)
    return await _expose_machine(session, await session.machine(name), ports)


async def _expose_fleet(
    session: Session, fleet: Fleet, ports: Sequence[BalancedPort]
) -> LoadBalancer:
    network = await _require_ovn(session, fleet, _first_network(fleet.spec.template.spec, fleet))
    selector = LabelSelector(match_labels={FLEET_LABEL: label_value(fleet.name)})
    spec = LoadBalancerSpec(
        type="Public",
        network_ref=Ref(name=network.name),
        network_interface_selector=selector,
        ports=list(ports),
    )
    return await _put(session, LoadBalancer(metadata=_owned_by(fleet), spec=spec), fleet)


async def _expose_machine(
    session: Session, machine: Machine, ports: Sequence[BalancedPort]
) -> NetworkInterface:
    """A VirtualIP passes all ports, so a policy closes the others first."""
    entries = machine.spec.network_interfaces
    if not entries:
        raise Fatal(f"{machine} has no NIC")
    key = machine.neighbour(machine.object_name(entries[0]))
    nic = await session.kube.get(NetworkInterface, key)
    if not nic:
        raise Fatal(f"NetworkInterface {key} does not exist yet")
    network = await _require_ovn(session, machine, nic.spec.network_ref.name)
    opened = [PolicyPort(protocol=p.protocol, port=p.port, end_port=p.end_port) for p in ports]
    spec = NetworkPolicySpec(
        network_ref=Ref(name=network.name),
        network_interface_selector=LabelSelector(match_labels={_EXPOSED: nic.uid}),
        ingress=[IngressRule(ports=opened)],
    )
    metadata = replace(_owned_by(machine), annotations={ONLY_OUTSIDE: "true"})
    policy = await _put(session, NetworkPolicy(metadata=metadata, spec=spec), machine)
    await follow(session, policy, _not_in_force, _FOR_THE_POLICY, machine.name)
    patch: dict[str, object] = {"metadata": {"labels": {_EXPOSED: nic.uid}}}
    if not nic.virtual_ip_name:
        patch["spec"] = {"virtualIP": {"ephemeral": {"virtualIPTemplate": {}}}}
    return await session.edit(nic, patch)


def _first_network(spec: MachineSpec, fleet: Fleet) -> str:
    for entry in spec.network_interfaces[:1]:
        if entry.ephemeral and (template := entry.ephemeral.network_interface_template):
            return template.spec.network_ref.name
    raise Fatal(f"the first NIC in the template of {fleet} must be an ephemeral one")


async def _require_ovn(session: Session, subject: Object, name: str) -> Network:
    network = await session.kube.get(Network, subject.neighbour(name))
    if await session.is_under_ironcore():
        raise Fatal("IronCore's own networking gives public addresses here: make a VirtualIP")
    if not (network and network.asks_for_ovn):
        raise Fatal(
            f"{subject} is on the Network {name}, and only one with the annotation "
            f"{PLUGIN}: {OVN} can be reached from outside"
        )
    return network


def _owned_by(owner: Object) -> ObjectMeta:
    key = owner.neighbour(f"{owner.name[:245]}-exposed")
    return named(key, owner_references=[replace(owner.as_owner(), controller=True)])


async def _put(session: Session, wanted: T, owner: Object) -> T:
    present = await session.kube.get(type(wanted), wanted.key)
    if present and not present.is_controlled_by(owner):
        raise Fatal(f"{present} exists, and does not belong to {owner}")
    return await session.kube.apply(wanted, _MANAGER)


async def _not_in_force(now: NetworkInterface | LoadBalancer | NetworkPolicy) -> Pending | None:
    ready = conditions.find(now.status.conditions, READY)
    is_current = ready is not None and ready.observed_generation >= now.metadata.generation
    if ready and is_current and ready.status == "False":
        raise Fatal(f"{now}: {ready.message}")
    if is_current or (isinstance(now, NetworkInterface) and now.status.virtual_ip):
        return None
    return Pending("waiting for the controller, and for its VM")
