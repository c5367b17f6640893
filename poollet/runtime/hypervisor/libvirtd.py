"""What is asked of libvirt as a whole."""

import contextlib
from typing import NamedTuple

import libvirt

from poollet.runtime.host.survey import Description
from poollet.runtime.hypervisor.connections import Connections
from poollet.runtime.hypervisor.errors import LibvirtFailure, Missing, translated
from poollet.runtime.hypervisor.guest import Guest
from poollet.runtime.hypervisor.network import Network


class Listed(NamedTuple):
    """One domain in libvirt's list."""

    id: str
    active: bool
    xml: str


class Hypervisor(Connections):
    """libvirt's host, domains, networks and secrets."""

    async def describe_host(self) -> Description:
        def work(connection: libvirt.virConnect) -> Description:
            _, mebibytes, cpus, *_ = connection.getInfo()
            capabilities = connection.getCapabilities()
            return Description(capabilities, cpus, mebibytes << 20, connection.getLibVersion())

        return await self.call(work, deadline=120)

    async def domains(self, besides: set[str], *, live: bool = False) -> list[Listed]:
        def work(connection: libvirt.virConnect) -> list[Listed]:
            found = []
            for each in connection.listAllDomains():
                if each.UUIDString() not in besides:
                    with contextlib.suppress(Missing), translated():
                        xml = each.XMLDesc(0 if live else libvirt.VIR_DOMAIN_XML_INACTIVE)
                        found.append(Listed(each.UUIDString(), bool(each.isActive()), xml))
            return found

        return await self.call(work)

    async def version(self) -> int:
        return int(await self.call(lambda connection: connection.getLibVersion()))

    async def try_driver(self, name: str) -> None:
        calls = {"secret": "numOfSecrets", "network": "numOfNetworks", "nwfilter": "numOfNWFilters"}
        await self.call_driver(lambda connection: getattr(connection, calls[name])())

    async def domain_capabilities(self, domain_type: str, machine_type: str) -> str:
        return await self.call(
            lambda c: str(c.getDomainCapabilities(None, None, machine_type, domain_type))
        )

    async def require_uefi(self, domain_type: str, machine_type: str) -> None:
        if "<value>efi</value>" not in await self.domain_capabilities(domain_type, machine_type):
            raise LibvirtFailure("libvirt finds no UEFI firmware")

    async def try_domain(self, xml: str) -> None:
        briefly = libvirt.VIR_DOMAIN_START_PAUSED | libvirt.VIR_DOMAIN_START_AUTODESTROY
        await self.call(lambda c: c.createXML(xml, briefly).destroy(), deadline=120)

    async def set_secret(self, secret_id: str, xml: str, value: bytes) -> None:
        def work(connection: libvirt.virConnect) -> None:
            try:
                secret = connection.secretLookupByUUIDString(secret_id)
            except libvirt.libvirtError:
                secret = connection.secretDefineXML(xml)
            secret.setValue(value)

        await self.call_driver(work, secret_id)

    async def remove_secret(self, secret_id: str) -> None:
        with contextlib.suppress(Missing):
            await self.call_driver(
                lambda c: c.secretLookupByUUIDString(secret_id).undefine(), secret_id
            )

    async def define_filter(self, name: str, xml: str) -> None:
        await self.call_driver(lambda connection: connection.nwfilterDefineXML(xml), name)

    async def is_filter_bound(self, name: str) -> bool:
        return await self.call_driver(lambda connection: bool(_bindings(connection, name)), name)

    async def filtered_taps(self) -> set[str]:
        return await self.call_driver(
            lambda connection: {each.portDev() for each in connection.listAllNWFilterBindings()}
        )

    async def bind_filter(self, xml: str) -> None:
        await self.call_driver(lambda connection: connection.nwfilterBindingCreateXML(xml))

    async def unbind_filter(self, name: str) -> None:
        def work(connection: libvirt.virConnect) -> None:
            for binding in _bindings(connection, name):
                with contextlib.suppress(Missing), translated():
                    binding.delete()

        await self.call_driver(work, name)

    async def remove_filter(self, name: str) -> None:
        with contextlib.suppress(Missing):
            await self.call_driver(lambda c: c.nwfilterLookupByName(name).undefine(), name)

    def network(self, name: str) -> Network:
        return Network(self, name)

    def guest(self, machine_id: str) -> Guest:
        return Guest(self, machine_id)


def _bindings(connection: libvirt.virConnect, name: str) -> list[libvirt.virNWFilterBinding]:
    return [each for each in connection.listAllNWFilterBindings() if each.filterName() == name]
