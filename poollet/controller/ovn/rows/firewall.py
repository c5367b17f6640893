"""A NetworkPolicy. It denies at one priority and allows at a higher one, so policies add up."""

import ipaddress
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from poollet.api.networks.policies import (
    ONLY_OUTSIDE,
    EgressRule,
    IngressRule,
    IPBlock,
    NetworkPolicy,
    ObjectSelector,
    PolicyPort,
)
from poollet.base.options import Subnet
from poollet.controller.ovn.rows.layout import Layout, ValidationError, range_in
from poollet.controller.ovn.rows.network import inside_port
from poollet.controller.ovn.rows.ports import Ports
from poollet.controller.ovn.rows.row import (
    ALLOW,
    ALLOW_INSIDE,
    DENY,
    DENY_OUTSIDE,
    Address,
    Link,
    Row,
    acl,
    any_of,
    group_name,
    named_row,
    port_group,
    texts,
)

AddressesOf = Callable[[ObjectSelector], Iterable[Address]]


class _Direction(NamedTuple):
    name: str  # OVN's
    own_port: str
    peers_field: str


_INGRESS = _Direction("to-lport", "outport", "src")
_EGRESS = _Direction("from-lport", "inport", "dst")


def denying_rows(policy: NetworkPolicy, ports: Ports, layout: Layout) -> Iterator[Row]:
    """These never fail, so an invalid policy leaves its NICs closed."""
    acls = _acls(policy)
    selected = ports.select(policy.spec.network_interface_selector)
    yield port_group(acls.name, (port.uid for port in selected))
    for direction in _rules_of(policy):
        if direction is _INGRESS and policy.metadata.annotations.get(ONLY_OUTSIDE) == "true":
            yield from _closed_to_the_outside(policy, layout)
        else:
            yield acl(acls, direction.name, DENY, _is_ours(policy, direction), "drop")


def inside_rows(network_uid: str, ranges: Sequence[Subnet]) -> Iterator[Row]:
    """A Network's subnets, and those of its peerings."""
    for version in (4, 6):
        addresses = texts(*(each for each in ranges if each.version == version))
        name = group_name(network_uid, "inside", version)
        yield named_row("Address_Set", name, {"addresses": addresses})


def _closed_to_the_outside(policy: NetworkPolicy, layout: Layout) -> Iterator[Row]:
    """Below all other policies, so that it opens nothing that those close."""
    by_router = f'{_is_ours(policy, _INGRESS)} && inport == "{inside_port(layout)}-switch"'
    is_inside = any_of(f"ip{v}.src == ${group_name(layout.uid, 'inside', v)}" for v in (4, 6))
    acls = _acls(policy)
    yield acl(acls, _INGRESS.name, DENY_OUTSIDE, by_router, "drop")
    yield acl(acls, _INGRESS.name, ALLOW_INSIDE, f"{by_router} && {is_inside}", "allow-related")


def allowing_rows(policy: NetworkPolicy, ports: Ports, addresses_of: AddressesOf) -> Iterator[Row]:
    """`addresses_of` gives those of LoadBalancers and VirtualIPs."""
    selectors = [policy.spec.network_interface_selector, *policy.peer_selectors]
    if not all(each.is_well_formed for each in selectors):
        raise ValidationError(
            "a selector has an empty list, or a key or value that no label can have"
        )
    for direction, rules in _rules_of(policy).items():
        for number, rule in enumerate(rules):
            peers: list[str] = []
            for place, peer in enumerate(rule.peers):
                selector = peer.object_selector
                if peer.ip_block:
                    peers += _is_among(direction, _ranges_in(peer.ip_block))
                elif selector and selector.kind == "NetworkInterface":
                    name = group_name(policy.uid, direction.peers_field, number, place)
                    yield port_group(name, (port.uid for port in ports.select(selector)))
                    peers += (f"ip{v}.{direction.peers_field} == ${name}_ip{v}" for v in (4, 6))
                elif selector:
                    peers += _is_among(direction, map(ipaddress.ip_network, addresses_of(selector)))
            if rule.peers and not peers:
                continue
            terms = [_is_ours(policy, direction)]
            if peers:
                terms.append(any_of(peers))
            if rule.ports:
                terms.append(any_of(map(_is_to, rule.ports)))
            yield acl(_acls(policy), direction.name, ALLOW, " && ".join(terms), "allow-related")
    # OVN tracks connections only on a switch that has such an ACL, and answers need that.
    yield acl(_acls(policy), _INGRESS.name, ALLOW, "0", "allow-related")


def _rules_of(policy: NetworkPolicy) -> dict[_Direction, Sequence[IngressRule | EgressRule]]:
    spec = policy.spec
    rules: dict[_Direction, Sequence[IngressRule | EgressRule]] = {}
    if spec.ingress or "Ingress" in spec.policy_types:
        rules[_INGRESS] = spec.ingress
    if spec.egress or "Egress" in spec.policy_types:
        rules[_EGRESS] = spec.egress
    return rules


def _acls(policy: NetworkPolicy) -> Link:
    return Link("Port_Group", group_name(policy.uid), "acls")


def _is_ours(policy: NetworkPolicy, direction: _Direction) -> str:
    return f"{direction.own_port} == @{group_name(policy.uid)} && ip"


def _ranges_in(block: IPBlock) -> list[Subnet]:
    """Without its exceptions, which OVN would expand to far more flows."""
    whole = range_in(block.cidr)
    ranges = [whole]
    for exception in map(range_in, block.exceptions):
        if exception[0] not in whole or exception[-1] not in whole:
            raise ValidationError(f"the exception {exception} is not inside {whole}")
        ranges = [rest for each in ranges for rest in _without(each, exception)]
    return sorted(ranges, key=lambda each: int(each[0]))


def _without(whole: Subnet, part: Subnet) -> Iterator[Subnet]:
    if not whole.overlaps(part):
        yield whole
    elif whole.prefixlen < part.prefixlen:
        for half in whole.subnets():
            yield from _without(half, part)


def _is_among(direction: _Direction, ranges: Iterable[Subnet]) -> Iterator[str]:
    ranges = list(ranges)
    for version in (4, 6):
        if listed := ", ".join(str(each) for each in ranges if each.version == version):
            yield f"ip{version}.{direction.peers_field} == {{{listed}}}"


def _is_to(port: PolicyPort) -> str:
    protocol = port.protocol.lower()
    if not port.port:
        return protocol
    return f"{port.port} <= {protocol}.dst <= {port.end_port or port.port}"
