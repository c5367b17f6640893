"""Disks in layers for the stand-in of libvirt, and a qemu-img for them.

A layer's file has a qcow2 header, if it is one, and then its own blocks as JSON.
"""

import asyncio
import json
import os
import struct
from pathlib import Path
from xml.etree import ElementTree

import libvirt

from tests.simulation.fake_libvirt import Domain, Failure

_BLOCKS_AT = 512


def blocks_in(file):
    return json.loads(Path(file).read_bytes()[_BLOCKS_AT:].strip(b"\0 ") or "{}")


def write_blocks(file, blocks):
    text = json.dumps(blocks_in(file) | blocks).ljust(512)
    with Path(file).open("r+b") as layer:
        if blocks and file.endswith(".qcow2"):  # its first table is no longer empty
            layer.seek(36)
            layer.write(struct.pack(">IQ", 1, 48) + _BLOCKS_AT.to_bytes(8))
        layer.seek(_BLOCKS_AT)
        layer.write(text.encode())


def content_of(chain):
    """The top comes first."""
    content = {}
    for file in reversed(chain):
        content |= blocks_in(file)
    return content


def content_named(name_for_qemu):
    node, chain = json.loads(name_for_qemu.removeprefix("json:")), []
    while node:
        chain.append(node["file"]["filename"])
        node = node.get("backing")
    return content_of(chain)


def chain_of(disk):
    return [each.get("file") for each in disk.iter("source")]


def qemu_img(command, *arguments):
    if command == "create":
        header = b"QFI\xfb\0\0\0\3".ljust(24, b"\0") + int(arguments[-1]).to_bytes(8)
        Path(arguments[-2]).write_bytes(header.ljust(_BLOCKS_AT, b"\0"))
    elif command == "convert":
        qemu_img("create", arguments[-1], 4096)
        write_blocks(str(arguments[-1]), content_named(arguments[-2]))
    elif command == "commit":
        top = json.loads(arguments[-1].removeprefix("json:"))
        write_blocks(top["backing"]["file"]["filename"], blocks_in(top["file"]["filename"]))
    else:
        assert command == "rebase"


class LayeredDomain(Domain):
    """Its guest has an agent."""

    def __init__(self, daemon):
        super().__init__(daemon)
        self.is_frozen = False
        self._merges = {}  # by target: the layer, its parent, and whether all is copied

    def disks(self):
        """By target."""
        disks = self.live.findall("devices/disk[@type='file']")
        return {each.find("target").get("dev"): each for each in disks}

    def write(self, blocks):
        """Gives whether the guest could."""
        if not self.isActive() or self.paused_for or self.is_frozen:
            return False
        for target, disk in self.disks().items():
            top = chain_of(disk)[0]
            write_blocks(top, blocks)
            layer, parent, is_copied = self._merges.get(target, ("", "", False))
            if is_copied and layer == top:
                write_blocks(parent, blocks)
        return True

    def create(self):
        super().create()
        channel = "<channel><target name='org.qemu.guest_agent.0' state='connected'/></channel>"
        self.live.find("devices").append(ElementTree.fromstring(channel))

    def lose_qemu(self):
        super().lose_qemu()
        self.is_frozen, self._merges = False, {}

    def agentSetResponseTimeout(self, _seconds):
        pass

    def interfaceAddresses(self, *_):
        return {}

    def fsFreeze(self):
        self._running("freeze")
        self.is_frozen = True

    def fsThaw(self):
        self._running("thaw")
        if self.paused_for:
            raise Failure("it is paused")
        self.is_frozen = False

    def suspend(self):
        self._running("pause")
        self.paused_for = libvirt.VIR_DOMAIN_PAUSED_USER

    def blockInfo(self, _target):
        return [1 << 30]

    def snapshotCreateXML(self, xml, _flags):
        self._running("switch layers")
        entries = ElementTree.fromstring(xml).findall("disks/disk[@snapshot='external']")
        tops = {each.get("name"): each.find("source").get("file") for each in entries}
        if self._merges.keys() & tops.keys() or not all(map(os.path.exists, tops.values())):
            raise Failure("a disk has a job, or no overlay")
        for target, top in tops.items():
            self._set_chain(target, [top, *chain_of(self.disks()[target])])

    def blockCommit(self, target, parent, layer, _speed, flags):
        live = self._running("start a merge")
        chain = chain_of(self.disks()[target])
        assert chain[chain.index(layer) + 1] == parent
        assert (layer == chain[0]) == bool(flags & libvirt.VIR_DOMAIN_BLOCK_COMMIT_ACTIVE)
        assert not self.daemon.has_apparmor
        if target in self._merges:
            raise Failure("it has a job")
        job = self._merges[target] = [layer, parent, False]

        def copy():
            if self.live is live and self._merges.get(target) is job:
                with self.daemon.touching_files():
                    write_blocks(parent, blocks_in(layer))
                job[2] = True
                if layer != chain[0]:
                    self._end_merge(target)

        self.daemon.later(copy)

    def blockRebase(self, target, base, _speed, _flags):
        live = self._running("start a pull")
        top, *below = chain_of(self.disks()[target])
        count = below.index(base) if base else len(below)
        if target in self._merges:
            raise Failure("it has a job")
        job = self._merges[target] = ["", "", False]

        def copy():
            if self.live is live and self._merges.get(target) is job:
                with self.daemon.touching_files():
                    write_blocks(top, content_of([top, *below[:count]]))
                del self._merges[target]
                self._set_chain(target, [top, *below[count:]])

        self.daemon.later(copy)

    def blockJobInfo(self, target, _flags):
        if not self.isActive():
            raise Failure("it is not running")
        if target not in self._merges:
            return {}
        layer, _, is_copied = self._merges[target]
        is_top = layer == chain_of(self.disks()[target])[0]
        kind = libvirt.VIR_DOMAIN_BLOCK_JOB_TYPE_ACTIVE_COMMIT if is_top else 0
        return {"type": kind, "cur": int(is_copied), "end": 1}

    def blockJobAbort(self, target, flags):
        self._running("pivot" if flags else "abort a merge")
        if target not in self._merges or (flags and not self._merges[target][2]):
            raise Failure("it has no job that is ready")
        if flags:
            self._end_merge(target)
        else:
            del self._merges[target]

    def _end_merge(self, target):
        layer, *_ = self._merges.pop(target)
        self._set_chain(target, [each for each in chain_of(self.disks()[target]) if each != layer])

    def _set_chain(self, target, chain):
        """libvirt changes the stored definition too, if that has the same disk."""
        top = chain_of(self.disks()[target])[0]
        for tree in (self.live, self.config):
            for disk in tree.findall(f"devices/disk/source[@file='{top}']/.."):
                disk.find("source").set("file", chain[0])
                for old in disk.findall("backingStore"):
                    disk.remove(old)
                upper = disk
                for file in chain[1:]:
                    upper = ElementTree.SubElement(upper, "backingStore")
                    ElementTree.SubElement(upper, "source", file=file)


def seams(world):
    """Has that world's hosts use these layers. Each call of qemu-img is one of its effects."""

    def blocking(*arguments):
        world.effect(f"qemu-img {arguments[0]}")
        qemu_img(*arguments)

    async def slow(*arguments, **_):
        await asyncio.sleep(world.chance.choice((0.01, 3)))
        with world.allowed_to_block():
            blocking(*arguments)

    return {
        "tests.simulation.fake_libvirt.Domain": LayeredDomain,
        "poollet.runtime.devices.volumes.disk_folder.qemu_img_blocking": blocking,
        "poollet.runtime.snapshots.merge_steps.qemu_img_blocking": blocking,
        "poollet.runtime.snapshots.merge_steps.qemu_img": slow,
        "poollet.runtime.restores.staging.qemu_img": slow,
        "poollet.runtime.snapshots.steps.RESERVE": 0,
    }
