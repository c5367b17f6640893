"""Single facts from the XML of any domain, ours or not."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from poollet.runtime.domain.markup import OUR_METADATA
from poollet.runtime.model import stored
from poollet.runtime.model.device import Device
from poollet.runtime.model.hardware import Hardware
from poollet.runtime.model.record import Record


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
