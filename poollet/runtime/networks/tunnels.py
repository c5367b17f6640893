"""Joins each bridge to its namesakes on other hosts, by the kernel's VXLAN inside WireGuard."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import psutil

from iri.keys import WIREGUARD_LINK
from poollet.base.errors import Transient
from poollet.base.nftables import Tables
from poollet.base.tasks import in_thread
from poollet.runtime.networks import netlink
from poollet.runtime.networks.bridge_folder import bridge_folders
from poollet.runtime.networks.host_networks import HostNetwork, HostNetworks
from poollet.runtime.networks.netlink import Vxlan
from poollet.runtime.networks.peers import KnownPeers, Peers
from poollet.runtime.options import RuntimeOptions

# In bytes, by the version of the IP packet that carries it.
_VXLAN = {4: 50, 6: 70}
_WIREGUARD = {4: 60, 6: 80}
_LEAST_MTU = 1280  # or guests would have no IPv6
# In seconds.
_MEND_EVERY = 30
_UNTIL_JOINED = 5
_UNTIL_LINKED = 1  # after a boot, the agent has yet to make WireGuard's link
# The starts of the tunnels' names.
_CLEAR = "plx"
_ENCRYPTED = "plw"
# The kernel takes a number once for each port and family, and a bridge may have both tunnels.
_FLIPPED_IN_MESH = 1 << 23

# Every host is the gateway and the DHCP server of its own guests, so tunnels carry only what
# passes between guests. A guest that could send to the tunnels' port could enter any Network.
_RULES = """
table bridge poollet; delete table bridge poollet
table inet poollet; delete table inet poollet
table bridge poollet {{
    chain input {{
        type filter hook input priority -200
        iifname "plx*" drop; iifname "plw*" drop
    }}
    chain output {{
        type filter hook output priority -200
        oifname "plx*" drop; oifname "plw*" drop
    }}
    chain forward {{
        type filter hook forward priority -200
        iifname "plx*" oifname "plw*" drop; iifname "plw*" oifname "plx*" drop
    }}
}}
table inet poollet {{
    chain senders {{
        {senders}
        drop
    }}
    chain input {{ type filter hook input priority -10; udp dport {port} goto senders; }}
    chain forward {{
        type filter hook forward priority -10
        iifname "plt*" oifname != "plt*" udp dport {port} drop
    }}
}}
"""


class _Tunnel(NamedTuple):
    bridge: str
    vxlan: Vxlan
    peers: tuple[str, ...]

    @property
    def rule(self) -> str:
        """Only a host that has the Network may send into it."""
        way = f'iifname "{WIREGUARD_LINK}"' if self.vxlan.link else 'iifname != "plt*"'
        family = "ip6" if ":" in self.vxlan.local else "ip"
        senders = ", ".join(self.peers)
        return f"@th,96,24 {self.vxlan.number} {way} {family} saddr {{ {senders} }} accept"


class Tunnels(HostNetwork):
    """The tunnels of all bridges together, since they share the peers and the firewall's rules."""

    name = "tunnels"

    def __init__(
        self,
        options: RuntimeOptions,
        networks: HostNetworks,
        peers: KnownPeers,
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        self._changed = changed
        self._options = options
        self._networks = networks
        self._peers = peers
        self._tables = Tables()
        self._joined: set[str] = set()  # the bridges whose tunnel leads somewhere
        peers.listeners.append(self._reconcile_soon)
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
        peers = self._peers.now
        version = 6 if ":" in peers.own else 4
        overhead = _VXLAN[version] if peers.is_clear_by_choice else _VXLAN[6] + _WIREGUARD[version]
        return max(_LEAST_MTU, await in_thread(_mtu_at, peers.own) - overhead)

    async def until_joined(self, bridge: str) -> None:
        """For a bridge that another host has. Raises if a guest would be cut off from that."""
        if not (await self.port() and self._peers.now.hosts):
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_UNTIL_JOINED):
                while bridge not in self._joined or bridge in self._peers.now.problems:
                    await asyncio.sleep(0.02)
        if problem := self._peers.now.problems.get(bridge):
            raise Transient(problem)

    def mend(self) -> None:
        """After a bridge has come or gone."""
        self._changed()
        self._reconcile_soon()

    async def reconcile(self) -> float | None:
        port = await self.port()
        peers = self._peers.now
        wanted = await in_thread(lambda: dict(self._wanted(peers, port))) if port else {}
        if wanted:
            senders = "\n".join(tunnel.rule for tunnel in wanted.values())
            await self._tables.load(_RULES.format(senders=senders, port=port))
        await in_thread(_set_tunnels, wanted, await self.networks())
        self._joined = {tunnel.bridge for tunnel in wanted.values()}
        if (
            any(peers.encrypted.values())
            and WIREGUARD_LINK not in dict(await in_thread(socket.if_nameindex)).values()
        ):
            return _UNTIL_LINKED
        return _MEND_EVERY if peers.has_tunnels else None

    def _reconcile_soon(self) -> None:
        """A host without peers needs no tunnel, nor the right to one."""
        if self._peers.now.has_tunnels or self.name in self._networks.kept:
            self._networks.keep(self)

    def _wanted(self, peers: Peers, port: int) -> Iterator[tuple[str, _Tunnel]]:
        mesh = netlink.links().get(WIREGUARD_LINK)
        for folder in bridge_folders(self._options.networks_dir):
            bridge, number = folder.path.name, folder.number()
            ending = bridge.removeprefix("plt")
            if number and (far := peers.clear.get(bridge)):
                yield _CLEAR + ending, _Tunnel(bridge, Vxlan(number, peers.own, port), far)
            if number and mesh and (far := peers.encrypted.get(bridge)):
                vxlan = Vxlan(number ^ _FLIPPED_IN_MESH, peers.own_in_mesh, port, mesh.ifindex)
                yield _ENCRYPTED + ending, _Tunnel(bridge, vxlan, far)


def _set_tunnels(wanted: dict[str, _Tunnel], own_bridges: Sequence[str]) -> None:
    links = netlink.links()
    wanted = {name: tunnel for name, tunnel in wanted.items() if tunnel.bridge in links}
    for name, link in list(links.items()):
        is_as_wanted = link.master and name in wanted and link.vxlan == wanted[name].vxlan
        is_anothers = link.master and f"plt{name[3:]}" not in own_bridges  # a second agent's
        if name.startswith((_CLEAR, _ENCRYPTED)) and not (is_as_wanted or is_anothers):
            netlink.delete_link(links.pop(name))
    failures = []
    for name, tunnel in wanted.items():
        try:
            if name not in links:
                netlink.add_tunnel(name, tunnel.vxlan, links[tunnel.bridge])
            netlink.set_tunnel_peers(name, set(tunnel.peers), tunnel.vxlan.link)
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
