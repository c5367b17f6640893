"""Joins each bridge to its namesakes on other hosts, by the kernel's VXLAN."""

import contextlib
import ipaddress
import json
from typing import Any

import msgspec
import psutil

from iri.base.controller import Controller
from iri.base.errors import Transient
from iri.base.files import make_dir, write_file
from iri.base.programs import output_of
from iri.runtime.networks.subnets import Address
from iri.runtime.options import RuntimeOptions
from iri.service import Invalid

NUMBER = ".vni"  # a file in a network's folder
_FLOODED = "00:00:00:00:00:00"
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
        self._port = options.tunnel_port
        self._file = self._root / "peers.json"
        self._peers = Peers()
        self.controller = Controller("tunnels", self._reconcile)
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # the agent tells again
            self._peers = msgspec.json.decode(self._file.read_bytes(), type=Peers)
        self.mend()

    @property
    def mtu(self) -> int | None:
        """What is left for guests of the frames that the host's own network carries."""
        if not self._port:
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
        links = {each["ifname"]: each for each in await _shown("ip", "-details", "link")}
        present = {name: link for name, link in links.items() if name.startswith("plx")}
        files = self._root.glob(f"plt*/{NUMBER}") if self._port and self._peers.others else ()
        wanted = {f"plx{file.parent.name[3:]}": int(file.read_text()) for file in files}
        wanted = {name: number for name, number in wanted.items() if f"plt{name[3:]}" in links}
        for name, link in list(present.items()):
            if name not in wanted or not self._is_as_wanted(link, wanted[name]):
                await output_of("ip", "link", "delete", name)
                del present[name]
        if self._port and self._peers.others:
            family, peers = "ip6" if ":" in self._peers.own else "ip", ", ".join(self._peers.others)
            rules = _RULES.format(family=family, peers=peers, port=self._port)
            await output_of("nft", "-f", "-", given=rules.encode())
        failures = []
        for name, number in wanted.items():
            try:
                if name not in present:
                    await self._add(name, number, links[f"plt{name[3:]}"]["mtu"])
                await self._connect(name)
            except Transient as error:  # such as a number that is taken; it holds up no other
                failures.append(error)
        if failures:
            raise failures[0]
        return _MEND_EVERY if self._peers.others else None

    def _is_as_wanted(self, link: dict[str, Any], number: int) -> bool:
        data = link["linkinfo"]["info_data"]
        found = data["id"], data["port"], data.get("local") or data.get("local6"), "master" in link
        return found == (number, self._port, self._peers.own, True)

    async def _add(self, name: str, number: int, mtu: int) -> None:
        link = name, "mtu", str(mtu), "master", f"plt{name[3:]}", "up"
        vxlan = "id", str(number), "local", self._peers.own, "dstport", str(self._port)
        await output_of("ip", "link", "add", *link, "type", "vxlan", *vxlan)

    async def _connect(self, name: str) -> None:
        """Broadcasts go to all peers, and the kernel learns from the answers who is where."""
        entries = await _shown("bridge", "fdb", "show", "dev", name)
        known = {each["dst"] for each in entries if each["mac"] == _FLOODED}
        wanted = set(self._peers.others)
        changes = [("append", peer) for peer in wanted - known] + [
            ("del", p) for p in known - wanted
        ]
        script = "".join(f"fdb {verb} {_FLOODED} dev {name} dst {peer}\n" for verb, peer in changes)
        if script:
            await output_of("bridge", "-batch", "-", given=script.encode())


def _address(text: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(text.replace("%", "?"))
    return None


def _can_reach(ours: Address, other: Address) -> bool:
    odd = ours.is_loopback or other.is_loopback or other.is_multicast or other.is_unspecified
    return other.version == ours.version and other != ours and not (odd or other.is_link_local)


async def _shown(program: str, *arguments: str) -> list[dict[str, Any]]:
    return list(json.loads(await output_of(program, "-json", *arguments)))
