"""The tunnels of two hosts, each in a network namespace of its own, with no guests on them."""

import contextlib
import errno
import sys

import pytest

from tests.lab.base import eventually, neighbour_host, process, sh

KEEP_TUNNELS = """
import asyncio, pathlib, sys
from poollet.runtime.networks.host_networks import HostNetworks
from poollet.runtime.networks.tunnels import Tunnels
from poollet.runtime.options import RuntimeOptions

async def main(state, own, other):
    options = RuntimeOptions(state_dir=pathlib.Path(state), network_interface_plugin_name="bridge")
    networks = HostNetworks()
    tunnels = Tunnels(options, networks)
    await tunnels.set_peers(own, dict.fromkeys(await tunnels.networks(), [other]))
    print("mtu", await tunnels.mtu(), flush=True)
    await networks.queue.run()

asyncio.run(main(*sys.argv[1:]))
"""


class Site:
    """Each Network's bridge has one port, which stands for a guest."""

    def __init__(self, number, address, folder, stack):
        self.address, self.state = address.partition("/")[0], folder / f"host-{number}"
        self.there = stack.enter_context(neighbour_host(f"lan{number}", None, address))
        sh("ip", "link", "set", f"lan{number}", "master", "lan")
        eventually(lambda: not self.ip("addr show tentative").strip())
        for vni in (1, 2, 3):
            (network := self.state / f"networks/plt{vni}").mkdir(parents=True)
            (network / ".vni").write_text(str(vni))
            self.ip(f"link add plt{vni} up type bridge")
            self.ip(f"link add guest{vni} up type veth peer port-{vni}")
            self.ip(f"link set port-{vni} up master plt{vni}")
            self.ip(f"addr add 10.{vni}.0.{number}/24 dev guest{vni}")

    def ip(self, words):
        return sh(*self.there, "ip", *words.split())

    def keep_tunnels(self, other):
        command = sys.executable, "-c", KEEP_TUNNELS, self.state, self.address, other.address
        return process(*self.there, *command, log=self.state / "log")

    def reaches(self, address):
        probe = f"import socket; print(socket.socket().connect_ex(({address!r}, 9)))"
        return int(sh(*self.there, sys.executable, "-c", probe)) == errno.ECONNREFUSED


@pytest.fixture
def make_sites(folder):
    sh("ip", "link", "add", "lan", "up", "type", "bridge")
    with contextlib.ExitStack() as stack:
        stack.callback(sh, "ip", "link", "del", "lan")
        yield lambda address: [Site(n, address.format(n), folder, stack) for n in (1, 2)]


@pytest.mark.parametrize(("address", "mtu"), [("192.0.2.{}/24", 1450), ("fd00::{}/64", 1430)])
def test_hosts_are_joined_over_either_family_and_a_taken_number_holds_up_no_other_network(
    make_sites, address, mtu
):
    near, far = make_sites(address)
    taken, *others = (int(each.read_text()) for each in near.state.glob("networks/*/.vni"))
    near.ip(f"link add squatter type vxlan id {taken} local {near.address} dstport 20252")
    with near.keep_tunnels(far), far.keep_tunnels(near):
        eventually(lambda: all(near.reaches(f"10.{vni}.0.2") for vni in others))
        assert f"plx{taken}" not in near.ip("link show type vxlan")
        assert f"mtu {mtu}" in (near.state / "log").read_text()
        near.ip("link delete squatter")
        eventually(lambda: near.reaches(f"10.{taken}.0.2"))


def test_the_tunnel_of_another_agents_bridge_stays(make_sites):
    one, two = make_sites("192.0.2.{}/24")
    one.ip("link add plt9 up type bridge")
    one.ip("link add plx9 master plt9 type vxlan id 9 dstport 20252")
    one.ip("link add plx8 type vxlan id 8 dstport 20252")
    with one.keep_tunnels(two):
        eventually(lambda: "plx3" in one.ip("link"))
    assert ("plx9" in one.ip("link"), "plx8" in one.ip("link")) == (True, False)
