"""What is asked of one libvirt network."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

import libvirt

from poollet.runtime.hypervisor.connections import Connections
from poollet.runtime.hypervisor.errors import Missing

T = TypeVar("T")


class Network:
    """One libvirt network, by its name."""

    def __init__(self, hypervisor: Connections, name: str) -> None:
        self._hypervisor = hypervisor
        self._name = name

    async def _call(self, work: Callable[[libvirt.virNetwork], T]) -> T:
        return await self._hypervisor.call_driver(
            lambda connection: work(connection.networkLookupByName(self._name)), self._name
        )

    async def running_xml(self) -> str | None:
        """None for a network that is missing or not started."""

        def work(subject: libvirt.virNetwork) -> str | None:
            return str(subject.XMLDesc()) if subject.isActive() else None

        try:
            return await self._call(work)
        except Missing:
            return None

    async def create(self, xml: str) -> None:
        await self._hypervisor.call_driver(
            lambda connection: connection.networkCreateXML(xml), self._name
        )

    async def destroy(self) -> None:
        with contextlib.suppress(Missing):
            await self._call(libvirt.virNetwork.destroy)

    async def leases(self) -> dict[str, str]:
        """The MAC that holds each address."""
        leases = await self._call(libvirt.virNetwork.DHCPLeases)
        return {lease["ipaddr"]: lease["mac"] for lease in leases if lease["mac"]}

    async def reload_dhcp(self, txt_record: str) -> None:
        """libvirt has no call for this, but signals dnsmasq after each change to its DNS."""

        def work(subject: libvirt.virNetwork) -> None:
            present = "<txt " in subject.XMLDesc()
            command = (
                libvirt.VIR_NETWORK_UPDATE_COMMAND_DELETE
                if present
                else libvirt.VIR_NETWORK_UPDATE_COMMAND_ADD_LAST
            )
            subject.update(command, libvirt.VIR_NETWORK_SECTION_DNS_TXT, -1, txt_record)

        await self._call(work)
