"""Two ends of tunnels. Each Network's bridge has one port, which stands for a guest."""

import base64
import contextlib
import errno
import sys

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from tests.lab.base import eventually, neighbour_host, process, sh
from tests.lab.host import seeing
from tests.lab.sites import lan, wireguard_link

_KEEP_TUNNELS = """
import asyncio, pathlib, sys
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.peers import wireguard
from poollet.runtime.networks.host_networks import HostNetworks
from poollet.runtime.networks.peers import KnownPeers
from poollet.runtime.networks.tunnels import Tunnels
from poollet.runtime.options import RuntimeOptions

async def main(state, how, own, other, others_key):
    options = RuntimeOptions(state_dir=pathlib.Path(state), network_interface_plugin_name="bridge")
    networks, known = HostNetworks(), KnownPeers(options)
    tunnels = Tunnels(options, networks, known)
    if how == "encrypted":
        far_ends = {other: wireguard.FarEnd(others_key, other)}
        await wireguard.set_up(own, far_ends, 1500, options.state_dir / "key")
        other = wireguard.address_of(other)
    far = dict.fromkeys(await tunnels.networks(), {"addresses": [other]})
    ours = {"own": own, "own_in_mesh": wireguard.address_of(own)}
    await known.set(extension.Peers(**ours, **{how: far}, is_clear_by_choice=how == "clear"))
    print("mtu", await tunnels.mtu(), flush=True)
    await networks.queue.run()

asyncio.run(main(*sys.argv[1:]))
"""


class End:
    def __init__(self, number, address, folder, stack):
        self.address, self.state = address.partition("/")[0], folder / f"host-{number}"
        (self.state / "run").mkdir(parents=True)
        there = stack.enter_context(neighbour_host(f"lan{number}", None, address))
        self.there = [*there, *seeing(self.state / "run", "/run")]
        stack.enter_context(wireguard_link(self.there, self.state / "wireguard.log"))
        key = X25519PrivateKey.generate()
        (self.state / "key").write_bytes(key.private_bytes_raw())
        self.public_key = base64.b64encode(key.public_key().public_bytes_raw()).decode()
        sh("ip", "link", "set", f"lan{number}", "master", "lan")
        eventually(lambda: not self.ip("-o addr show dev eth0 tentative").strip())
        for vni in (1, 2, 3):
            (network := self.state / f"networks/plt{vni}").mkdir(parents=True)
            (network / ".vni").write_text(str(vni))
            self.ip(f"link add plt{vni} up type bridge")
            self.ip(f"link add guest{vni} up type veth peer port-{vni}")
            self.ip(f"link set port-{vni} up master plt{vni}")
            self.ip(f"addr add 10.{vni}.0.{number}/24 dev guest{vni}")

    def ip(self, words):
        return sh(*self.there, "ip", *words.split())

    def keep_tunnels(self, other, how):
        given = self.state, how, self.address, other.address, other.public_key
        return process(
            *self.there, sys.executable, "-c", _KEEP_TUNNELS, *given, log=self.state / "log"
        )

    def reaches(self, address):
        connect = f"socket.socket().connect_ex(({address!r}, 9))"
        probe = f"import socket; socket.setdefaulttimeout(2); print({connect})"
        return int(sh(*self.there, sys.executable, "-Sc", probe)) == errno.ECONNREFUSED


@contextlib.contextmanager
def tunnel_ends(folder, address):
    with lan(), contextlib.ExitStack() as stack:
        yield [End(number, address.format(number), folder, stack) for number in (1, 2)]
