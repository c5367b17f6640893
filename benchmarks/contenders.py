"""The same jobs, done by libvirt alone, by poollet, and by IronCore's pair.

Each has a libvirt of its own. A job is timed into the row that it is given.
"""

import contextlib
import shutil
import subprocess
import time
import uuid
from xml.etree import ElementTree

import libvirt

from benchmarks.lab import has_attached, in_state, watched
from benchmarks.results import FLOOR, NEVER, OURS, PAIR, TUNED
from poollet.runtime.domain.built_in import pci_address
from tests.lab.base import eventually, side_by_side, unique
from tests.lab.ironcore import BIN, libvirt_provider, local_disk, machinepoollet, runtime_flags
from tests.lab.virt import Guest, Virt

AGENTS = [OURS, PAIR, TUNED] if BIN else [OURS]
_TUNED_AGENT = {"relist_period": "100ms", "max_concurrent_reconciles": 16, "qps": 500, "burst": 999}
_TUNED_RUNTIME = {"gc_resync_interval": "100ms"}
_LIVE = libvirt.VIR_DOMAIN_AFFECT_LIVE


class Agent:
    """Its time runs from a request to the API until a watch shows the result."""

    def __init__(self, lab, name, stack):
        self.name = name
        self.virt = stack.enter_context(Virt(lab.folder / unique("v")).started())
        self.host = host = lab.host(lab.common_cluster, self.virt, cpu_overcommit=64)
        self.api = api = host.api
        if name == OURS:
            self.daemons = [host.launch()]
        else:
            flags = runtime_flags(host.folder, self.virt) | (
                _TUNED_RUNTIME if name == TUNED else {}
            )
            runtime = libvirt_provider(host.folder, flags).launch()
            eventually(flags["address"].exists)
            agent = machinepoollet(host.folder, host, flags["address"])
            self.daemons = [runtime, agent.launch(**_TUNED_AGENT if name == TUNED else {})]
        for daemon in self.daemons:
            stack.callback(daemon.kill)
        eventually(lambda: (api.get("MachinePool", host.pool) or {})["status"]["allocatable"])
        api.put("Network", "net")
        api.patch("Network", "net", status={"state": "Available"})

    @property
    def pids(self):
        return [daemon.process.pid for daemon in self.daemons]

    def create(self, row, name, image):
        with self._timed(row, name, in_state("Running")):
            self.host.machine(name, image=image)
        guest = self.host.guest(name)
        assert guest.domain.isActive()
        return guest

    def create_many(self, row, count, image):
        with watched(self.api, timeout=900) as until, row.timing(self.name):
            side_by_side(lambda n: self.host.machine(f"many-{n}", image=image), range(count))
            until(in_state("Running"), count)
        assert self.virt.connection.numOfDomains() >= count

    def plug_disk(self, row, name, guest):
        volumes = self.api.get("Machine", name)["spec"]["volumes"]
        with self._timed(row, name, has_attached("data")):
            self.host.edit(name, volumes=[*volumes, local_disk("data")])
        assert len(guest.xml.findall("devices/disk")) == 2

    def plug_nic(self, row, name, guest):
        entry = self.api.nic(name, "10.0.0.5")
        with self._timed(row, name, has_attached(name)):
            self.host.edit(name, networkInterfaces=[entry])
        assert guest.xml.findall("devices/interface")

    def ask_and_answer(self, row, name):
        """The two writes of any hot-plug, with no agent between them."""
        self.api.put("Machine", name, spec={"machineClassRef": {"name": "tiny"}})
        time.sleep(0.3)
        only = {"fieldSelector": f"metadata.name={name}"}
        with watched(self.api, **only) as until, row.timing(self.name):
            self.host.edit(name, volumes=[local_disk("data")])
            until(lambda machine: machine["spec"].get("volumes"))
            self.api.patch("Machine", name, status={"state": "Shutdown"})
            until(in_state("Shutdown"))
        self.api.delete("Machine", name)

    def kill(self, row, name, guest):
        qemu = guest.qemu
        try:
            with self._timed(row, name, lambda m: not in_state("Running")(m), timeout=7):
                qemu.kill()
        except TimeoutError:
            row.add(NEVER, self.name)

    def delete(self, row, name, guest):
        with self._timed(row, name, lambda machine: machine is None):
            self.api.delete("Machine", name)
        assert guest.id not in self.virt.domain_ids()

    @contextlib.contextmanager
    def _timed(self, row, name, holds, timeout=400):
        only = {"fieldSelector": f"metadata.name={name}"}
        with watched(self.api, timeout=timeout, **only) as until, row.timing(self.name):
            yield
            until(holds)


class Floor:
    """It makes copies of a domain that poollet defined. Their disks are made beforehand."""

    name = FLOOR

    def __init__(self, lab, model, stack):
        self.folder, self._model = lab.folder / unique("floor"), model.domain.XMLDesc(2)
        self.virt = stack.enter_context(Virt(self.folder).started())
        self.virt.connection.createXML(self._copy()).destroy()  # the first start probes QEMU

    def create(self, row, name, image):
        xml = self._copy()
        with row.timing(FLOOR):
            domain = self.virt.connection.createXML(xml)
        return Guest(self.virt, domain.UUIDString())

    def create_many(self, row, count, image):
        copies = [self._copy() for _ in range(count)]
        with row.timing(FLOOR):
            side_by_side(lambda xml: libvirt.open(self.virt.uri).createXML(xml), copies, 10)

    def plug_disk(self, row, name, guest):
        (self.folder / name).write_bytes(bytes(1 << 20))
        source = f"<driver type='raw'/><source file='{self.folder / name}'/>"
        self._plug(row, guest, f"<disk type='file'>{source}<target dev='vdb'/></disk>", slot=2)

    def plug_nic(self, row, name, guest):
        nic = "<interface type='user'><model type='virtio'/><rom enabled='no'/></interface>"
        self._plug(row, guest, nic, slot=3)

    def kill(self, row, name, guest):
        qemu = guest.qemu
        self._until_gone(row, guest, qemu.kill)

    def delete(self, row, name, guest):
        self._until_gone(row, guest, guest.domain.shutdown)

    def _plug(self, row, guest, xml, slot):
        """Into the bridge, as poollet does."""
        bridge = guest.xml.find("devices/controller[@model='pcie-to-pci-bridge']").get("index")
        domain, device = guest.domain, ElementTree.fromstring(xml)
        device.append(pci_address(int(bridge), slot))
        xml = ElementTree.tostring(device, encoding="unicode")
        with row.timing(FLOOR):
            domain.attachDeviceFlags(xml, _LIVE)

    def _until_gone(self, row, guest, act):
        domain = guest.domain
        with row.timing(FLOOR), contextlib.suppress(libvirt.libvirtError):
            act()
            while domain.isActive():
                time.sleep(0.004)

    def _copy(self):
        tree, own = ElementTree.fromstring(self._model), self.folder / str(uuid.uuid4())
        tree.remove(tree.find("metadata"))
        tree.find("name").text = tree.find("uuid").text = own.name
        tree.find("os/nvram").text = f"{own}.nvram"
        tree.find("devices/serial/log").set("file", f"{own}.log")
        for console in tree.findall("devices/console"):
            tree.find("devices").remove(console)
        disk, base = tree.find("devices/disk/source"), tree.find("devices/disk/backingStore/source")
        if not (shared := self.folder / "base").exists():
            shutil.copy(base.get("file"), shared)
        overlay = "-f", "qcow2", "-b", shared, "-F", "raw", f"{own}.qcow2"
        subprocess.run(["qemu-img", "create", "-q", *overlay], check=True)
        disk.set("file", f"{own}.qcow2")
        base.set("file", str(shared))
        return ElementTree.tostring(tree, encoding="unicode")
