"""The rows and the outcome of each object on a Network."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from iri.identity import as_host_name
from iri.ovn import mac_in
from poollet.api.compute import UNKNOWN, Machine
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.networks.policies import NetworkPolicy, ObjectSelector
from poollet.api.networks.services import LoadBalancer, NATGateway
from poollet.api.reasons import NetworkReason
from poollet.base.options import Subnet
from poollet.controller.addresses.outcomes import Member, Outcome
from poollet.controller.ovn.network_plan import NetworkPlanner
from poollet.controller.ovn.public_addresses import Underway
from poollet.controller.ovn.rows.balancers import backends_among, balancer_rows
from poollet.controller.ovn.rows.firewall import allowing_rows, denying_rows
from poollet.controller.ovn.rows.layout import (
    Layout,
    ValidationError,
    address_in,
    usable_range_in,
    version_of,
)
from poollet.controller.ovn.rows.outside import virtual_ip_rows
from poollet.controller.ovn.rows.ports import Port, Ports, Readiness, port_rows
from poollet.controller.ovn.rows.row import Address, Row
from poollet.controller.ovn.view import is_in_use


class Plan(NamedTuple):
    """One object's rows and outcome, and its port if it is a NIC."""

    rows: list[Row]
    outcome: Outcome | None = None
    port: Port | None = None


@dataclass
class MemberPlanner:
    """For one Network, with one layout."""

    planner: NetworkPlanner
    network: Network
    layout: Layout
    ports: Ports = field(default_factory=Ports)
    # By UID, the NICs that a guest has and that got no port, each with its labels.
    _unserved: dict[str, tuple[str, dict[str, str]]] = field(default_factory=dict)

    def note(self, uid: str, nic: NetworkInterface | None, plan: Plan) -> list[Mapping[str, str]]:
        """Gives its old and new labels, if selectors must look at it again."""
        changed = [port.labels for port in self.ports.put(uid, plan.port)]
        before = self._unserved.pop(uid, None)
        is_invalid = plan.outcome is not None and not plan.outcome.is_fine
        if nic and nic.spec.provider_id and is_invalid and not plan.port:
            self._unserved[uid] = nic.name, self._labels_of(nic)
        after = self._unserved.get(uid)
        if before != after:
            changed += [each[1] for each in (before, after) if each]
        return changed

    def plan(self, member: Member) -> Plan:
        if isinstance(member, NetworkInterface):
            return self._nic(member)
        if isinstance(member, NetworkPolicy):
            return self._policy(member)
        try:
            if isinstance(member, LoadBalancer):
                return self._balancer(member)
            return self._gateway(member)
        except ValidationError as error:
            return Plan([], _outcome_of(error, ips=[]))

    def _nic(self, nic: NetworkInterface) -> Plan:
        try:
            port = self._port_of(nic)
        except ValidationError as error:
            return Plan([], _outcome_of(error, virtual_ip=None))
        if not port:
            return Plan([], Outcome(status={"virtual_ip": None}))
        ranges, outcome = _routed_to(nic, port)
        port = replace(port, ranges=ranges)
        rows = list(port_rows(self.layout, port))
        if not nic.virtual_ip_name:
            return Plan(rows, outcome._replace(status={"virtual_ip": None}), port)
        try:
            public = self._public_address_of(nic)
            own = port.address(public.version)
            if not own:
                raise ValidationError(
                    f"its VirtualIP is IPv{public.version}, and it has no such address"
                )
            self.planner.require_uplink(self.network, self.layout, public.version)
        except ValidationError as error:
            return Plan(rows, _outcome_of(error, virtual_ip=None), port)
        rows += virtual_ip_rows(self.layout, nic.uid, public, own)
        return Plan(rows, outcome._replace(status={"virtual_ip": str(public)}), port)

    def _port_of(self, nic: NetworkInterface) -> Port | None:
        """None while no VM has it."""
        view = self.planner.view
        if nic.status.state != "Available":
            return None
        addresses = tuple(map(address_in, nic.status.ips))
        if not addresses:
            raise ValidationError("the ovn plug-in needs it to have an address")
        for address in addresses:
            self.layout.subnet_of(address)
        if nic.claim and nic.spec.provider_id and not is_in_use(nic):
            message = "its guest has it from another plug-in: take it off the Machine, and back on"
            raise ValidationError(message, NetworkReason.NOT_SERVED)
        machine = view.machines.get(nic.neighbour(nic.claim.name)) if nic.claim else None
        if not (is_in_use(nic) and machine and nic.claim and nic.claim.uid == machine.uid):
            return None
        for text in (*nic.status.ips, nic.spec.provider_id):
            first = min(view.by_address[nic.network_key, text], key=lambda n: (n.made_at, n.name))
            if first.uid != nic.uid:
                raise ValidationError(f"{first} has {text} too")
        if not machine.pool:
            return None
        pools = [machine.pool, *(each.status.target_pool for each in view.moves[machine.uid])]
        hostname = machine.spec.guest_config.hostname if machine.spec.guest_config else ""
        return Port(
            uid=nic.uid,
            labels=self._labels_of(nic),
            mac=mac_in(nic.spec.provider_id),
            addresses=addresses,
            ranges=(),
            host_name=hostname or as_host_name(machine.name),
            chassis=tuple(dict.fromkeys(map(self.planner.hosts.chassis_name, pools))),
            readiness=_readiness_of(machine),
            is_first=nic.name not in map(machine.object_name, machine.spec.network_interfaces[1:]),
        )

    def _labels_of(self, nic: NetworkInterface) -> dict[str, str]:
        view = self.planner.view
        machine = view.machines.get(nic.neighbour(nic.claim.name)) if nic.claim else None
        return nic.metadata.labels | (view.fleet_label(machine) if machine else {})

    def _public_address_of(self, nic: NetworkInterface) -> Address:
        key = nic.neighbour(nic.virtual_ip_name)
        virtual_ip = self.planner.view.virtual_ips.get(key)
        if not virtual_ip and nic.spec.virtual_ip and nic.spec.virtual_ip.ref:
            raise ValidationError(f"VirtualIP {key} does not exist", NetworkReason.NO_ADDRESS)
        if not (virtual_ip and (holder := virtual_ip.spec.target_ref)):
            raise Underway("")
        if holder.uid != nic.uid:
            raise ValidationError(
                f"{virtual_ip} is held by {holder.name}", NetworkReason.NO_ADDRESS
            )
        return self.planner.addresses.obtain(virtual_ip, version_of(virtual_ip.spec.ip_family))

    def _policy(self, policy: NetworkPolicy) -> Plan:
        def addresses_of(selector: ObjectSelector) -> Iterator[Address]:
            view = self.planner.view
            namespace = policy.key.namespace
            if selector.kind == "VirtualIP":
                for virtual_ip in view.virtual_ips_in[namespace]:
                    if virtual_ip.status.ip and selector.selects(virtual_ip.metadata.labels):
                        yield address_in(virtual_ip.status.ip)
                return
            for balancer in view.members[LoadBalancer][namespace]:
                # An internal address means something else on another Network.
                is_reached = balancer.spec.type == "Public" or balancer.network_key == network
                if is_reached and selector.selects(balancer.metadata.labels):
                    yield from map(address_in, balancer.status.ips)

        network = policy.network_key
        denying = list(denying_rows(policy, self.ports, self.layout))
        try:
            rows = [*denying, *allowing_rows(policy, self.ports, addresses_of)]
        except ValidationError as error:
            return Plan(denying, Outcome(error.reason, f"it allows nothing, since {error}"))
        selector = policy.spec.network_interface_selector
        for name, labels in self._unserved.values():
            if selector.selects(labels):
                message = f"it is in force, but not on NetworkInterface {name}, which says why"
                return Plan(rows, Outcome(NetworkReason.NOT_SERVED, message))
        is_idle = not self.ports.select(selector)
        return Plan(rows, Outcome(message="it selects no NIC that a VM has" if is_idle else ""))

    def _balancer(self, balancer: LoadBalancer) -> Plan:
        spec = balancer.spec
        selector = spec.network_interface_selector
        if selector and not selector.is_well_formed:
            raise ValidationError(
                "its selector has an empty list, or a key or value that no label can have"
            )
        addresses = self.planner.internal_addresses(balancer, self.layout)
        if spec.type == "Public":
            for version in dict.fromkeys(map(version_of, spec.ip_families or ["IPv4"])):
                self.planner.require_uplink(self.network, self.layout, version)
                addresses.append(self.planner.addresses.obtain(balancer, version))
        selected = self.ports.select(selector) if selector else []
        backends = backends_among(selected)
        message = f"{len(backends)} of the {len(selected)} selected NICs in use get connections"
        return Plan(
            list(balancer_rows(self.layout, balancer, addresses, backends)),
            Outcome(message=message, status={"ips": list(map(str, addresses))}),
        )

    def _gateway(self, gateway: NATGateway) -> Plan:
        """Its rows are the Network's own."""
        version = version_of(gateway.spec.ip_family)
        uplink = self.planner.require_uplink(self.network, self.layout, version)
        return Plan([], Outcome(status={"ips": [str(uplink.interface.ip)]}))


def _routed_to(nic: NetworkInterface, port: Port) -> tuple[tuple[Subnet, ...], Outcome]:
    """An invalid range costs the NIC nothing else."""
    ranges = []
    outcome = Outcome()
    for text in nic.status.prefixes:
        try:
            routed = usable_range_in(text)
            if not port.address(routed.version):
                raise ValidationError(
                    f"it needs an IPv{routed.version} address for {routed} to be routed to"
                )
        except ValidationError as error:
            outcome = Outcome(error.reason, str(error))
        else:
            ranges.append(routed)
    return tuple(ranges), outcome


def _outcome_of(error: ValidationError, **status: object) -> Outcome | None:
    return None if isinstance(error, Underway) else Outcome(error.reason, str(error), status)


def _readiness_of(machine: Machine) -> Readiness:
    if machine.deleting or machine.spec.power == "Off":
        return "not ready"
    if machine.status.state == UNKNOWN:
        return "unknown"
    return "ready" if machine.is_ready else "not ready"
