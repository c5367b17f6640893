"""Keeps guests from the services of all hosts. No NIC is prepared before its rules are in force."""

import asyncio
import contextlib
import ipaddress
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from poollet.base.errors import Lasting, Transient
from poollet.base.nftables import Tables
from poollet.base.tasks import in_thread
from poollet.runtime.model.record import Record
from poollet.runtime.networks.firewall_rules import Guarded, ruleset
from poollet.runtime.networks.host_networks import HostNetwork, HostNetworks
from poollet.runtime.networks.peers import KnownPeers
from poollet.runtime.options import RuntimeOptions

_MEND_EVERY = 10.0  # seconds; a reload of the host's own firewall may flush all rules
_WAY_OUT = "or choose --no-host-firewall"


class Firewall(HostNetwork):
    """A host that has neither a guest's NIC nor OVN's public addresses gets no rules."""

    name = "firewall"

    def __init__(
        self,
        options: RuntimeOptions,
        networks: HostNetworks,
        peers: KnownPeers,
        records: Callable[[], Iterable[Record]],
    ) -> None:
        self._options = options
        self._networks = networks
        self._peers = peers
        self._records = records
        self._bridges: set[str] = set()
        self._qemu_users: set[int] = set()
        self._ceph_ports: set[int] = set()
        self._tables = Tables()
        self._loading = asyncio.Lock()
        peers.listeners.append(self._peers_changed)
        self._peers_changed()

    async def guard(self, *, bridge: str = "") -> None:
        """For all NICs that the records have, and for all guests on that bridge."""
        if not self._options.host_firewall:
            return
        self._bridges.update(filter(None, [bridge]))
        try:
            await self._load()
        except Transient as error:
            raise Transient(
                f"the host's firewall can't be set ({error}): mend that, {_WAY_OUT}"
            ) from None
        if self.name not in self._networks.kept:
            self._networks.keep(self)

    async def guard_user_mode(self, qemu_user: int | None) -> None:
        """Such a guest's connections are QEMU's own, so only its user tells them apart."""
        if self._options.host_firewall and qemu_user in (None, 0, os.geteuid()):
            raise Lasting(
                "only a user of QEMU's own keeps an isolated guest from the host's services: "
                f"set `user` in libvirt's qemu.conf, {_WAY_OUT}"
            )
        self._qemu_users.add(qemu_user or 0)
        await self.guard()

    async def let_qemu_reach_ceph(self, monitor_ports: Iterable[int]) -> None:
        self._ceph_ports.update(monitor_ports)
        if self._options.host_firewall:
            with contextlib.suppress(Transient):  # then no rule of ours is in its way either
                await self._load()

    async def reconcile(self) -> float:
        await self._load(again=True)
        return _MEND_EVERY

    def _peers_changed(self) -> None:
        is_needed = self._peers.now.public_ranges or self.name in self._networks.kept
        if self._options.host_firewall and is_needed:
            self._networks.keep(self)

    async def _load(self, *, again: bool = False) -> None:
        async with self._loading:
            name_servers = await in_thread(_name_servers)
            rules = ruleset(
                Guarded(
                    open_ports=self._options.open_host_ports,
                    hosts=self._peers.now.hosts,
                    public_ranges=self._peers.now.public_ranges,
                    name_servers=name_servers,
                    addresses_by_mac=self._addresses_by_mac(),
                    bridges=self._bridges,
                    qemu_users=self._qemu_users,
                    ceph_ports=self._ceph_ports,
                )
            )
            await self._tables.load(rules, check=again)

    def _addresses_by_mac(self) -> dict[str, list[str]]:
        return {
            record.mac(nic): addresses
            for record in self._records()
            for nic in record.devices
            if nic.plugin in ("bridge", "lan") and (addresses := list(nic.nic.ips))
        }


def _name_servers() -> list[str]:
    """QEMU passes an isolated guest's queries on to these."""
    found = []
    with contextlib.suppress(FileNotFoundError):
        text = Path("/etc/resolv.conf").read_text(errors="replace")
        for address in re.findall(r"^nameserver\s+([0-9a-fA-F:.]+)", text, re.MULTILINE):
            with contextlib.suppress(ValueError):
                found.append(str(ipaddress.ip_address(address)))
    return found
