"""The XML of a domain that arrives running: the source's hardware, on this host's files."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from poollet.runtime.domain.markup import text_of

_OF_THE_HOST = ("emulator", "seclabel")


def arriving_xml(sources: str, sources_folder: str, ours: str, our_folder: str) -> str:
    """`ours` is the definition for its next start, which may be other hardware than it has."""
    domain = ElementTree.fromstring(sources)
    defined = ElementTree.fromstring(ours)
    for element in domain.iter():
        _move_paths(element, f"{sources_folder}/", f"{our_folder}/")
    for parent in list(domain.iter()):
        parent[:] = [child for child in parent if child.tag not in _OF_THE_HOST]
    _take_child(domain, defined, "metadata")
    _take_place(domain, defined)
    # These two may lie outside the VM's folder.
    for log in domain.findall("devices/*/log"):
        log.set("file", defined.findall("devices/serial/log")[0].get("file", ""))
    for disk in defined.findall("devices/disk[@type='file'][alias]"):
        alias = disk.findall("alias")[0].get("name")
        for namesake in domain.findall(f"devices/disk/alias[@name='{alias}']/.."):
            _take_child(namesake, disk, "driver")  # this file system may need another cache mode
            _take_child(namesake, disk, "source")
            _take_child(namesake, disk, "backingStore")
    return text_of(domain)


def _take_place(domain: Element, defined: Element) -> None:
    """The CPUs and the NUMA node that it has on this host."""
    for name in ("cputune", "numatune"):
        _take_child(domain, defined, name)
    cpus = domain.findall("vcpu")[0]
    cpus.attrib.pop("cpuset", None)
    if shared := defined.findall("vcpu")[0].get("cpuset"):
        cpus.set("cpuset", shared)


def _move_paths(element: Element, old: str, new: str) -> None:
    if element.tag in ("kernel", "initrd", "nvram") and (element.text or "").startswith(old):
        element.text = (element.text or "").replace(old, new, 1)
    if element.get("file", "").startswith(old):
        element.set("file", element.attrib["file"].replace(old, new, 1))


def _take_child(into: Element, giver: Element, name: str) -> None:
    into[:] = [*(child for child in into if child.tag != name), *giver.findall(name)]
