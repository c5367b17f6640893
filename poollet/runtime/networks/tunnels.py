"""Joins each bridge to its namesakes on other hosts, by the kernel's VXLAN."""

import asyncio
import contextlib
import ipaddress
from collections.abc import Callable, Mapping, Sequence

import msgspec
import psutil

from iri.service import Invalid
from poollet.base.errors import Transient
from poollet.base.files import make_dir, write_file
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread
from poollet.runtime.networks import netlink
from poollet.runtime.networks.bridge_folder import bridge_folders
from poollet.runtime.networks.host_networks import HostNetwork, HostNetworks
from poollet.runtime.networks.netlink import Vxlan
from poollet.runtime.networks.subnets import Address
from poollet.runtime.options import RuntimeOptions

_OVERHEAD = {4: 50, 6: 70}
_MEND_EVERY = 60
_UNTIL_JOINED = 3  # seconds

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
    """The addresses of this host and the others. Field names are the stored format.

    They are kept, so that tunnels return after a boot without the API.
    """

    own: str = ""
    by_bridge: dict[str, tuple[str, ...]] = {}

    @property
    def everyone(self) -> list[str]:
        return sorted({each for some in self.by_bridge.values() for each in some})

    def on(self, bridge: str) -> set[str]:
        return set(self.by_bridge.get(bridge, ()))

    @property
    def ip_version(self) -> int:
        return 6 if ":" in self.own else 4


class Tunnels(HostNetwork):
    """The tunnels of all bridges together, since they share the peers and the firewall's rules."""

    name = "tunnels"

    def __init__(
        self,
        options: RuntimeOptions,
        networks: HostNetworks,
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        self._changed = changed
        self._options = options
        self._networks = networks
        self._file = options.networks_dir / "peers.json"
        self._joined: set[str] = set()  # the bridges whose tunnel leads somewhere
        self._peers = Peers()
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # the agent tells again
            self._peers = msgspec.json.decode(self._file.read_bytes(), type=Peers)
        self.mend()

    async def port(self) -> int:
        """0 for no tunnels. Bridges keep theirs after the host has changed to another plug-in."""
        if self._options.network_plugin == "bridge":
            return self._options.bridge_tunnel_port
        bridges = await in_thread(bridge_folders, self._options.networks_dir)
        return self._options.bridge_tunnel_port if bridges else 0

    async def networks(self) -> list[str]:
        bridges = await in_thread(bridge_folders, self._options.networks_dir)
        return sorted(folder.path.name for folder in bridges)

    async def mtu(self) -> int | None:
        """What is left for guests of the frames that the host's own network carries."""
        if not await self.port():
            return None
        carried = await in_thread(_mtu_at, self._peers.own)
        return carried - _OVERHEAD[self._peers.ip_version]

    async def set_peers(self, own: str, by_bridge: Mapping[str, Sequence[str]]) -> None:
        """An address that can't be a peer's is left out, since any host may have written it."""
        ours = _address(own)
        if not ours:
            raise Invalid(f"{own[:60]!r} is no address that a tunnel can start from")
        of_bridges = {name: _reachable(ours, some) for name, some in by_bridge.items()}
        peers = Peers(str(ours), of_bridges)
        if peers == self._peers:
            return
        await in_thread(make_dir, self._file.parent)
        await in_thread(write_file, self._file, msgspec.json.encode(peers))
        had_peers = bool(self._peers.everyone)
        self._peers = peers
        if had_peers or peers.everyone:
            self._networks.keep(self)

    async def until_joined(self, bridge: str) -> None:
        """Waits briefly for a bridge that another host has. That hears of ours as we do of its."""
        own = _address(self._peers.own)
        if not (await self.port() and own and not own.is_loopback):
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_UNTIL_JOINED):
                while bridge not in self._joined:
                    await asyncio.sleep(0.02)

    def mend(self) -> None:
        """Has them reconciled soon. A host without peers needs no tunnel, nor the right to one."""
        self._changed()
        if self._peers.everyone:
            self._networks.keep(self)

    async def reconcile(self) -> float | None:
        port = await self.port()
        peers = self._peers
        wanted = {}
        if port and peers.everyone:
            family = "ip6" if peers.ip_version == 6 else "ip"
            rules = _RULES.format(family=family, peers=", ".join(peers.everyone), port=port)
            await output_of("nft", "-f", "-", given=rules.encode())
            wanted = await in_thread(self._wanted_tunnels, peers.own, port)
        await in_thread(_set_tunnels, wanted, peers, await self.networks())
        self._joined = {bridge for bridge in map(_bridge_of, wanted) if peers.on(bridge)}
        return _MEND_EVERY if peers.everyone else None

    def _wanted_tunnels(self, own: str, port: int) -> dict[str, Vxlan]:
        wanted = {}
        for folder in bridge_folders(self._options.networks_dir):
            if number := folder.number():
                wanted[_tunnel_of(folder.path.name)] = Vxlan(number, own, port)
        return wanted


def _set_tunnels(wanted: Mapping[str, Vxlan], peers: Peers, own_bridges: Sequence[str]) -> None:
    links = netlink.links()
    wanted = {name: vxlan for name, vxlan in wanted.items() if _bridge_of(name) in links}
    for name, link in list(links.items()):
        is_as_wanted = link.master and link.vxlan == wanted.get(name)
        is_anothers = link.master and _bridge_of(name) not in own_bridges  # a second agent's
        if name.startswith("plx") and not (is_as_wanted or is_anothers):
            netlink.delete_link(links.pop(name))
    failures = []
    for name, vxlan in wanted.items():
        try:
            if name not in links:
                netlink.add_tunnel(name, vxlan, links[_bridge_of(name)])
            netlink.set_tunnel_peers(name, peers.on(_bridge_of(name)))
        except Transient as error:  # such as a number that is taken; it holds up no other
            failures.append(error)
    if failures:
        raise failures[0]


def _mtu_at(address: str) -> int:
    """That of the host's link with this address, and at most 1500."""
    mtus = [1500]
    links = psutil.net_if_stats()
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            mtus.append(links[name].mtu)
    return min(mtus)


def _tunnel_of(bridge: str) -> str:
    return "plx" + bridge.removeprefix("plt")


def _bridge_of(tunnel: str) -> str:
    return "plt" + tunnel.removeprefix("plx")


def _address(text: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(text.replace("%", "?"))
    return None


def _reachable(ours: Address, others: Sequence[str]) -> tuple[str, ...]:
    theirs = filter(None, map(_address, others))
    return tuple(sorted({str(each) for each in theirs if _can_reach(ours, each)}))


def _can_reach(ours: Address, other: Address) -> bool:
    if other.version != ours.version or other == ours or ours.is_loopback:
        return False
    is_special = other.is_loopback or other.is_link_local or other.is_multicast
    return not (is_special or other.is_unspecified)
