import ipaddress

import pytest

from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.peers import plan
from poollet.agent.peers.wireguard import address_of
from poollet.api.compute import MachinePool, MachinePoolStatus, PoolAddress
from poollet.api.meta import ObjectMeta
from poollet.api.networks.peers import GRANTED_NETWORKS, NETWORK_PREFIX, PEER, TUNNEL_PORT, Peer

OURS, THEIRS = "A" * 43 + "=", "B" * 42 + "A="
TUNNELS = extension.Tunnels(port=20252, networks=["plt1"])


def pool(address, peer=None, name="other", **notes):
    labels = {TUNNEL_PORT: "20252", NETWORK_PREFIX + "plt1": "true"}
    notes |= {PEER: str(peer)} if peer is not None else {}
    status = MachinePoolStatus(addresses=[PoolAddress(type="InternalIP", address=address)])
    return MachinePool(
        metadata=ObjectMeta(name=name, labels=labels, annotations=notes), status=status
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "answering", "way"),
    [
        (Peer(public_key=OURS), Peer(public_key=THEIRS), [], "encrypted"),
        (Peer(public_key=OURS), None, [], "problems"),
        (Peer(public_key=OURS), Peer(allows_clear=True), [], "problems"),
        (Peer(problem="no wg"), Peer(allows_clear=True), [], "problems"),
        (Peer(allows_clear=True), Peer(), [], "problems"),
        (Peer(allows_clear=True), None, [], "clear"),
        (Peer(public_key=OURS, allows_clear=True), Peer(public_key=THEIRS), [], "encrypted"),
        (
            Peer(public_key=OURS, allows_clear=True),
            Peer(public_key=THEIRS, allows_clear=True),
            [],
            "clear",
        ),
        (
            Peer(public_key=OURS, allows_clear=True),
            Peer(public_key=THEIRS, allows_clear=True),
            [THEIRS],
            "encrypted",
        ),
    ],
)
def test_traffic_is_in_the_clear_only_if_both_hosts_allow_it(ours, theirs, answering, way):
    peers = plan.tunnel_peers(ours, {"plt1": [pool("10.0.0.2", theirs)]}, answering)
    assert [field.name for field, _ in peers.ListFields()] == [way]
    if way == "encrypted":
        assert peers.encrypted["plt1"].addresses == [address_of("other")]


def test_a_neighbour_has_the_grant_and_an_address_of_our_family():
    others = [
        pool("10.0.0.2", name="unwatched"),
        pool("10.0.0.3", name="granted", **{GRANTED_NETWORKS: "plt1"}),
        pool("10.0.0.4", name="ungranted", **{GRANTED_NETWORKS: ""}),
        pool("fd00::5", name="ipv6"),
        pool("127.0.0.1", name="loopback"),
        pool("10.0.0.6; drop", name="garbled"),
    ]
    found = plan.neighbours_of(pool("10.0.0.1"), others, TUNNELS)
    assert [each.name for each in found["plt1"]] == ["unwatched", "granted"]


def test_a_host_is_not_believed_that_far_addresses_are_its_own():
    told = Peer(addresses=["10.9.0.2", "203.0.113.9", "8.8.8.8", "127.0.0.1", "junk"])
    near = [ipaddress.ip_network("203.0.113.0/24")]
    believed = plan.host_addresses([pool("198.51.100.2", told)], near)
    assert believed == ["10.9.0.2", "198.51.100.2", "203.0.113.9"]


def test_an_upgrade_lasts_until_each_upgrading_host_has_a_key():
    ours, none = Peer(public_key=OURS, is_upgrading=True), extension.Peers()
    assert not plan.is_upgrade_over(ours, [pool("10.0.0.2", Peer(is_upgrading=True))], none)
    ready = [pool("10.0.0.2", Peer(public_key=THEIRS, is_upgrading=True))]
    assert plan.is_upgrade_over(ours, ready, none)
    assert not plan.is_upgrade_over(ours, ready, extension.Peers(clear={"plt1": {}}))
