"""The ranges that a policy's ACLs name are exactly those that it means."""

import ipaddress
import re

from hypothesis import given
from hypothesis import strategies as st

from poollet.api.meta import LabelSelector, ObjectMeta, Ref
from poollet.api.networks.policies import (
    IngressRule,
    IPBlock,
    NetworkPolicy,
    NetworkPolicySpec,
    Peer,
)
from poollet.controller.ovn.rows.firewall import allowing_rows
from poollet.controller.ovn.rows.ports import Port, Ports

WHOLE = ipaddress.ip_network("10.0.0.0/24")
parts = st.builds(
    lambda number, length: ipaddress.ip_network((WHOLE[number], length), strict=False),
    st.integers(0, 255),
    st.integers(24, 32),
)
labels = st.dictionaries(st.sampled_from("abc"), st.sampled_from("xy"))


@given(st.lists(parts, max_size=6))
def test_a_block_allows_all_but_its_exceptions(exceptions):
    block = IPBlock(cidr=str(WHOLE), exceptions=list(map(str, exceptions)))
    rule = IngressRule(peers=[Peer(ip_block=block)])
    spec = NetworkPolicySpec(network_ref=Ref(name="net"), ingress=[rule])
    policy = NetworkPolicy(metadata=ObjectMeta(uid="u"), spec=spec)
    matches = [row.columns["match"] for row in allowing_rows(policy, Ports(), lambda _: [])]
    assert all(match == "0" or "ip4.src" in match for match in matches)  # none allows anyone
    named = map(ipaddress.ip_network, re.findall(r"[\d.]+/\d+", " ".join(matches)))
    allowed = {address for each in named for address in each}
    assert allowed == {each for each in WHOLE if not any(each in part for part in exceptions)}


@given(st.lists(st.tuples(st.sampled_from("123"), st.none() | labels)), labels)
def test_ports_are_selected_by_the_labels_that_they_have_now(changes, wanted):
    ports = Ports()
    for uid, own in changes:
        ports.put(uid, None if own is None else Port(uid, own, "", (), (), "", (), "ready"))
    now = {uid: own for uid, own in dict(changes).items() if own is not None}
    selected = [port.uid for port in ports.select(LabelSelector(match_labels=wanted))]
    assert selected == sorted(uid for uid, own in now.items() if wanted.items() <= own.items())
