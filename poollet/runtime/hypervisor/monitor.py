"""Asks QEMU itself, about what a libvirtd that died in a hot-plug has lost track of.

libvirt marks such a domain as tainted, so nothing else goes this way.
"""

import json
import re
from typing import Any
from xml.etree import ElementTree

import libvirt
import libvirt_qemu

from poollet.runtime.hypervisor.errors import failure


def aliases(subject: libvirt.virDomain) -> set[str]:
    return {each["name"] for each in _ask(subject, "qom-list", path="/machine/peripheral")}


def ask_to_unplug(subject: libvirt.virDomain, alias: str) -> None:
    _ask(subject, "device_del", id=alias)


def close_backends(subject: libvirt.virDomain, alias: str) -> None:
    """Those of a device that QEMU does not have. It refuses to close any that is in use."""
    nodes = [each["node-name"] for each in _ask(subject, "query-named-block-nodes", flat=True)]
    objects = [each["name"] for each in _ask(subject, "qom-list", path="/objects")]
    sources = ElementTree.fromstring(subject.XMLDesc()).iterfind("devices/disk//*[@index]")
    known = {each.get("index") for each in sources}

    def is_lost(name: str) -> bool:
        match = re.match(r"libvirt-(\d+)-", name)
        return match is not None and match[1] not in known

    # A disk's upper layer has the lower index, and its format rests on its storage.
    for node in sorted(filter(is_lost, nodes), key=lambda name: (len(name.split("-")[1]), name)):
        _ask(subject, "blockdev-del", **{"node-name": node})
    for secret in filter(is_lost, objects):
        _ask(subject, "object-del", id=secret)
    _ask(subject, "netdev_del", unless="DeviceNotFound", id=f"host{alias}")


def _ask(subject: libvirt.virDomain, command: str, unless: str = "", **arguments: object) -> Any:
    request = json.dumps({"execute": command, "arguments": arguments})
    reply = json.loads(libvirt_qemu.qemuMonitorCommand(subject, request, 0))
    if "error" in reply and reply["error"]["class"] != unless:
        raise failure(f"QEMU refuses {command}: {reply['error']['desc']}")
    return reply.get("return")
