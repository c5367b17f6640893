"""The tunnels of hosts that are network namespaces, with no guests on them."""

import contextlib

import pytest

from tests.lab.base import eventually, sh
from tests.lab.tunnels import tunnel_ends


@pytest.fixture
def make_ends(folder):
    with contextlib.ExitStack() as stack:
        yield lambda address: stack.enter_context(tunnel_ends(folder, address))


@pytest.mark.parametrize(
    ("address", "how", "mtu"),
    [("192.0.2.{}/24", "clear", 1450), ("fd00::{}/64", "encrypted", 1350)],
)
def test_hosts_are_joined_over_either_family_and_a_taken_number_holds_up_no_other_network(
    make_ends, address, how, mtu
):
    near, far = make_ends(address)
    taken = 1 if how == "clear" else 1 | 1 << 23
    near.ip(f"link add squatter type vxlan id {taken} local {near.address} dstport 20252")
    with near.keep_tunnels(far, how), far.keep_tunnels(near, how):
        eventually(lambda: all(near.reaches(f"10.{number}.0.2") for number in (2, 3)))
        assert not near.reaches("10.1.0.2")
        assert f"mtu {mtu}" in (near.state / "log").read_text()
        near.ip("link delete squatter")
        eventually(lambda: near.reaches("10.1.0.2"))


def test_a_host_that_encrypts_takes_nothing_in_the_clear(make_ends):
    near, far = make_ends("fd00::{}/64")
    # As the tunnel inside WireGuard is, but straight over the wire.
    for vni in (1, 1 | 1 << 23):
        way = f"local {far.address} remote {near.address} dstport 20252"
        far.ip(f"link add forged{vni} up master plt1 type vxlan id {vni} {way}")
    with near.keep_tunnels(far, "encrypted"):
        eventually(lambda: "plw3" in near.ip("link"))
        assert not far.reaches("10.1.0.1")
        assert "10.1.0.2" not in near.ip("neigh")

        def arrives_without_our_rules():
            sh(*near.there, "nft", "table inet poollet; delete table inet poollet")
            far.ip("neigh flush dev guest1")  # or it may ask no more
            far.reaches("10.1.0.1")
            return "10.1.0.2" in near.ip("neigh")

        eventually(arrives_without_our_rules)
        assert not far.reaches("10.1.0.1")  # its answer goes only to WireGuard


def test_the_tunnel_of_another_agents_bridge_stays(make_ends):
    one, two = make_ends("192.0.2.{}/24")
    one.ip("link add plt9 up type bridge")
    one.ip("link add plx9 master plt9 type vxlan id 9 dstport 20252")
    one.ip("link add plx8 type vxlan id 8 dstport 20252")
    with one.keep_tunnels(two, "clear"):
        eventually(lambda: "plx3" in one.ip("link"))
    assert ("plx9" in one.ip("link"), "plx8" in one.ip("link")) == (True, False)
