"""The XML of a domain that arrives running. It is this host's own definition, from the record.

The source is believed only in what the guest sees, and where nothing of the host can be named.
"""

from collections import Counter
from collections.abc import Collection
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from poollet.base.errors import Transient
from poollet.runtime.domain.markup import text_of

_ADDED_BY_LIBVIRT = ("emulator", "controller", "console", "input", "audio", "watchdog")
_OF_A_CPU = ("model", "vendor", "topology", "feature", "cache", "maxphysaddr")
_OF_A_CONTROLLER = ("model", "target", "address", "driver")


def arriving_xml(ours: str, sources: str) -> str:
    domain = ElementTree.fromstring(ours)
    try:
        running = ElementTree.fromstring(sources)
    except ElementTree.ParseError:
        raise Transient("the source describes its domain by what is no XML") from None
    if differing := _hardware_of(running) - _hardware_of(domain) or (
        _hardware_of(domain) - _hardware_of(running)
    ):
        raise Transient(
            f"the guest runs with other hardware ({', '.join(sorted(differing))[:200]}) than its "
            "Machine gives it: restart it, or move it --cold"
        )
    nodes = domain.findall("cpu/numa")
    _take(domain, running, "cpu", _OF_A_CPU)
    for cpu in domain.findall("cpu"):
        cpu.extend(nodes)
    _take(domain, running, "vcpus", ("vcpu",))  # which of them were hot-plugged
    (devices,) = domain.findall("devices")
    for theirs in running.findall("devices")[:1]:
        _take(devices, theirs, "controller", _OF_A_CONTROLLER)  # with the places that libvirt chose
        for module, its in zip(devices.findall("memory"), theirs.findall("memory"), strict=False):
            _take(module, its, "address", ())
        by_mac = {_mac_of(each): each for each in theirs.findall("interface")}
        for nic in devices.findall("interface"):
            if _mac_of(nic) in by_mac:
                _take(nic, by_mac[_mac_of(nic)], "driver", ("host", "guest"))
                _take(nic, by_mac[_mac_of(nic)], "mtu", ())
    return text_of(domain)


def _hardware_of(domain: Element) -> Counter[str]:
    parts = [
        *domain.findall("devices/*"),
        *domain.findall("os/loader"),
        *domain.findall("os/kernel"),
    ]
    return Counter(each.tag for each in parts if each.tag not in _ADDED_BY_LIBVIRT)


def _mac_of(nic: Element) -> str:
    return "".join(mac.get("address", "") for mac in nic.findall("mac"))


def _take(into: Element, giver: Element, name: str, allowed: Collection[str]) -> None:
    """In the place of our elements of that name. Only their `allowed` children come along."""
    into[:] = [child for child in into if child.tag != name]
    for theirs in giver.findall(name):
        copy = ElementTree.SubElement(into, name, theirs.attrib)
        for child in theirs:
            if child.tag in allowed:
                ElementTree.SubElement(copy, child.tag, child.attrib).text = child.text
