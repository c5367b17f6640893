"""From a domain's XML to what the planner goes by."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from poollet.runtime.domain.markup import GUEST_AGENT, OUR_METADATA
from poollet.runtime.model import stored
from poollet.runtime.model.device import Device
from poollet.runtime.model.hardware import Firmware, Hardware
from poollet.runtime.model.record import Record


class State(Enum):
    """A domain's state, and why it is paused."""

    ABSENT = auto()
    OFF = auto()
    RUNNING = auto()
    PAUSED_BY_USER = auto()
    PAUSED_BY_IO_ERROR = auto()
    PAUSED = auto()  # by libvirt, as for a migration, or on its way up or down
    ASLEEP = auto()  # suspended to RAM by the guest itself


class DefinedDisk(NamedTuple):
    """A disk of a domain, with its chain of files."""

    alias: str
    target: str
    source: str
    below: tuple[str, ...] = ()  # the files that it rests on

    @property
    def chain(self) -> tuple[str, ...]:
        return self.source, *self.below


@dataclass(frozen=True)
class Observed:
    """A domain, as libvirt has it. Devices are known by their aliases."""

    state: State = State.ABSENT
    live: frozenset[str] = frozenset()  # the devices that the running guest has
    configured: frozenset[str] = frozenset()  # those that it would start with
    digest: str = ""  # of the definition that we gave it
    agent_connected: bool = False
    only_in_qemu: frozenset[str] = frozenset()  # the live ones that libvirt does not show
    firmware: Firmware | None = None  # once libvirt has chosen one
    state_dir: str = ""  # of the poollet that defined it
    disks: tuple[DefinedDisk, ...] = ()  # those that it would start with
    is_denied_vhost: bool = False
    live_disks: tuple[DefinedDisk, ...] = ()
    bridges: tuple[tuple[str, str], ...] = ()  # the alias and the host's bridge of each live NIC
    cpus: int = 0  # of a running guest that can grow
    added_memory: tuple[int, ...] = ()

    @property
    def active(self) -> bool:
        return self.state not in (State.ABSENT, State.OFF)

    def has(self, device: Device) -> bool:
        return device.alias in (self.live if self.active else self.configured)

    def live_chain(self, device: Device) -> tuple[str, ...]:
        """A disk's files in the running guest, with the top first."""
        return next((each.chain for each in self.live_disks if each.alias == device.alias), ())

    def configured_chain(self, device: Device) -> tuple[str, ...]:
        return next((each.chain for each in self.disks if each.alias == device.alias), ())


def observed(
    state: State, live_xml: str | None, config_xml: str, in_qemu: Collection[str] = ()
) -> Observed:
    config = ElementTree.fromstring(config_xml)
    live = ElementTree.fromstring(live_xml or "<domain/>")
    ours = config.find(f"metadata/{OUR_METADATA}")
    agent = live.find(f"devices/channel/target[@name='{GUEST_AGENT}'][@state='connected']")
    digest = "" if ours is None else ours.get("digest", "")
    shown = _aliases(live)
    cpus = live.find("vcpu") if live.find("maxMemory") is not None else None
    modules = live.findall("devices/memory[@model='dimm']")
    only_in_qemu = frozenset(in_qemu if live_xml else ()) - shown
    return Observed(
        state,
        live=shown | only_in_qemu,
        configured=_aliases(config),
        digest=digest,
        agent_connected=agent is not None,
        only_in_qemu=only_in_qemu,
        firmware=_firmware_in(live if live_xml else config),
        state_dir="" if ours is None else ours.get("state-dir", ""),
        disks=tuple(map(defined_disk, config.findall("devices/disk"))),
        is_denied_vhost=_is_denied_vhost(live),
        live_disks=tuple(map(defined_disk, live.findall("devices/disk"))),
        bridges=tuple(_bridges(live)),
        cpus=0 if cpus is None else int(cpus.get("current") or cpus.text or 0),
        added_memory=tuple(int(each.findtext("target/size", "0")) << 10 for each in modules),
    )


def _bridges(live: Element) -> Iterator[tuple[str, str]]:
    for nic in live.findall("devices/interface"):
        alias = nic.find("alias")
        source = nic.find("source[@bridge]")
        if alias is not None and source is not None:
            yield alias.get("name", ""), source.get("bridge", "")


def _is_denied_vhost(live: Element) -> bool:
    """AppArmor lets QEMU have /dev/vhost-net only if one of its NICs may use that already."""
    is_confined = live.find("seclabel[@model='apparmor']") is not None
    nics = live.findall("devices/interface/model[@type='virtio']/..")
    return is_confined and all(nic.find("driver[@name='qemu']") is not None for nic in nics)


def defined_disk(disk: Element) -> DefinedDisk:
    def attribute(child: str, *names: str) -> str:
        found = disk.find(child)
        return "" if found is None else "".join(found.get(name, "") for name in names)

    source = attribute("source", "file", "dev", "name")
    below = tuple(each.get("file", "") for each in disk.iterfind(".//backingStore/source"))
    return DefinedDisk(attribute("alias", "name"), attribute("target", "dev"), source, below)


def _aliases(domain: Element) -> frozenset[str]:
    return frozenset(alias.get("name", "") for alias in domain.findall("devices/*/alias"))


def _firmware_in(domain: Element) -> Firmware | None:
    loader = domain.find("os/loader[@type='pflash']")
    nvram = domain.find("os/nvram")
    if loader is None or not loader.text or nvram is None:
        return None
    return Firmware(loader.text, nvram.get("template", ""), loader.get("format", "raw"))


def network_plugin_of(xml: str, nic: Device) -> str:
    """The plug-in that made this NIC of a domain, if the domain has it."""
    element = ElementTree.fromstring(xml).find(f"devices/*/alias[@name='{nic.alias}']/..")
    if element is None:
        return ""
    if element.get("type") == "user":
        return "isolated"
    if element.get("type") in ("network", "bridge"):
        return "providernet" if element.find("filterref") is None else "bridge"
    return "apinet"


def carried_record(xml: str, state_dir: str) -> Record | None:
    """The record in a domain that the poollet with this state directory defined."""
    ours = ElementTree.fromstring(xml).find(f"metadata/{OUR_METADATA}")
    if ours is None or ours.get("state-dir") != state_dir:
        return None
    return stored.decode(ours.text or "")


def usage(xml: str) -> Hardware:
    """What any domain takes from the host."""
    domain = ElementTree.fromstring(xml)
    addresses = domain.findall("devices/hostdev[@type='pci']/source/address")
    return Hardware(
        cpus=int(domain.findtext("vcpu", "1")),
        memory=int(domain.findtext("memory", "0")) * 1024,
        machine_type="",
        gpus=tuple(map(_pci_address, addresses)),
    )


def _pci_address(address: Element) -> str:
    parts = [int(address.get(part, "0"), 16) for part in ("domain", "bus", "slot", "function")]
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)
