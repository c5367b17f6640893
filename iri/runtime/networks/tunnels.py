"""Joins each bridge to its namesakes on other hosts, by the kernel's VXLAN."""

import contextlib
import ipaddress

import msgspec
import psutil

from iri.base.controller import Controller
from iri.base.errors import Transient
from iri.base.files import make_dir, write_file
from iri.base.programs import output_of
from iri.base.tasks import in_thread
from iri.runtime.networks import netlink
from iri.runtime.networks.netlink import Vxlan
from iri.runtime.networks.subnets import Address
from iri.runtime.options import RuntimeOptions
from iri.service import Invalid

NUMBER = ".vni"  # a file in a network's folder
_OVERHEAD = {4: 50, 6: 70}
_MEND_EVERY = 60

# Every host is the gateway and the DHCP server of its own guests, so tunnels carry only what
# passes between guests. A guest that could send to the tunnels' port could enter any Network.
_RULES = """
table bridge poollet; delete table bridge poollet
table inet poollet; delete table inet poollet
table bridge poollet {{
    chain input {{ type filter hook input priority -200; iifname "plx*" drop; }}
    chain output {{ type filter hook output priority -200; oifname "plx*" drop; }}
}}
table inet poollet {{
    chain input {{
        type filter hook input priority -10
        iifname != "plt*" {family} saddr {{ {peers} }} udp dport {port} accept
        udp dport {port} drop
    }}
    chain forward {{
        type filter hook forward priority -10
        iifname "plt*" oifname != "plt*" udp dport {port} drop
    }}
}}
"""


class Peers(msgspec.Struct, frozen=True):
    """Kept, so that tunnels return after a boot without the API. Field names are the format."""

    own: str = ""
    others: tuple[str, ...] = ()


class Tunnels:
    def __init__(self, options: RuntimeOptions) -> None:
        self._root = options.state_dir / "networks"
        self._options = options
        self._file = self._root / "peers.json"
        self._peers = Peers()
        self.controller = Controller("tunnels", self._reconcile)
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # the agent tells again
            self._peers = msgspec.json.decode(self._file.read_bytes(), type=Peers)
        self.mend()

    @property
    def port(self) -> int:
        """0 for no tunnels. Bridges keep theirs after the host has changed to another plug-in."""
        has_bridges = self._options.network_plugin == "bridge" or any(self._root.glob("plt*/"))
        return self._options.bridge_tunnel_port if has_bridges else 0

    @property
    def mtu(self) -> int | None:
        """What is left for guests of the frames that the host's own network carries."""
        if not self.port:
            return None
        links, own = psutil.net_if_stats(), self._peers.own
        on = (
            name for name, has in psutil.net_if_addrs().items() if own in (a.address for a in has)
        )
        carried = min([1500, *(links[name].mtu for name in on)])
        return carried - _OVERHEAD[6 if ":" in own else 4]

    def set_peers(self, own: str, others: list[str]) -> None:
        """An address that can't be a peer's is left out, since any host may have written it."""
        if not (ours := _address(own)):
            raise Invalid(f"{own[:60]!r} is no address that a tunnel can start from")
        theirs = filter(None, map(_address, others))
        reachable = {str(each) for each in theirs if _can_reach(ours, each)}
        if (peers := Peers(str(ours), tuple(sorted(reachable)))) != self._peers:
            make_dir(self._root)
            write_file(self._file, msgspec.json.encode(peers))
            had_some, self._peers = self._peers.others, peers
            if had_some or peers.others:
                self.controller.enqueue("all")

    def mend(self) -> None:
        """A host without peers needs no tunnel, and no right to make one."""
        if self._peers.others:
            self.controller.enqueue("all")

    async def _reconcile(self, _: str) -> float | None:
        if self.port and self._peers.others:
            family, peers = "ip6" if ":" in self._peers.own else "ip", ", ".join(self._peers.others)
            rules = _RULES.format(family=family, peers=peers, port=self.port)
            await output_of("nft", "-f", "-", given=rules.encode())
        await in_thread(lambda: self._set_tunnels(self._peers))
        return _MEND_EVERY if self._peers.others else None

    def _set_tunnels(self, peers: Peers) -> None:
        links = netlink.links()
        files = self._root.glob(f"plt*/{NUMBER}") if self.port and peers.others else ()
        wanted = {
            _tunnel_of(file.parent.name): Vxlan(int(file.read_text()), peers.own, self.port)
            for file in files
            if file.parent.name in links
        }
        for name, link in list(links.items()):
            is_as_wanted = link.master and link.vxlan == wanted.get(name)
            if name.startswith("plx") and not is_as_wanted:
                netlink.delete_link(links.pop(name))
        failures = []
        for name, vxlan in wanted.items():
            try:
                if name not in links:
                    netlink.add_tunnel(name, vxlan, links[_bridge_of(name)])
                netlink.set_tunnel_peers(name, set(peers.others))
            except Transient as error:  # such as a number that is taken; it holds up no other
                failures.append(error)
        if failures:
            raise failures[0]


def _tunnel_of(bridge: str) -> str:
    return "plx" + bridge.removeprefix("plt")


def _bridge_of(tunnel: str) -> str:
    return "plt" + tunnel.removeprefix("plx")


def _address(text: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(text.replace("%", "?"))
    return None


def _can_reach(ours: Address, other: Address) -> bool:
    odd = ours.is_loopback or other.is_loopback or other.is_multicast or other.is_unspecified
    return other.version == ours.version and other != ours and not (odd or other.is_link_local)
