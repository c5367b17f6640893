"""What this host can run, from libvirt's capabilities and the kernel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from poollet.base.errors import Fatal
from poollet.runtime.host.firmware import descriptors
from poollet.runtime.host.pci import find_devices
from poollet.runtime.host.topology import Cell, cells_of
from poollet.runtime.model.capacity import Ledger, Node
from poollet.runtime.options import RuntimeOptions, cpus_in


@dataclass(frozen=True)
class Host:
    """This host's architecture, hypervisor and capacity."""

    architecture: str
    domain_type: str
    machine_type: str
    selinux: bool
    ledger: Ledger
    why_no_kvm: str = ""
    libvirt_version: int = 0
    sees_firmware: bool = False  # whether we can choose it, or must leave that to libvirt
    apparmor: bool = False
    qemu_user: int | None = None
    cpu_model: str = ""  # for guests that ask for none
    cells: tuple[Cell, ...] = ()
    device_errors: tuple[str, ...] = ()  # why some of --pci-devices are not offered

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    def shared_cpus(self, node: int | None) -> list[int]:
        """Those on which a guest of that node may run. Empty if it may run on all."""
        of_node = [cpu for cell in self.cells if cell.number == node for cpu in cell.shared_cpus]
        if of_node or not self.ledger.cores:
            return of_node
        return [cpu for cell in self.cells for cpu in cell.shared_cpus]


class Description(NamedTuple):
    """What libvirt says of the host."""

    capabilities_xml: str
    cpus: int
    memory: int
    libvirt_version: int


def survey(described: Description, options: RuntimeOptions, root: Path = Path("/")) -> Host:
    capabilities_xml, cpus, memory, libvirt_version = described
    capabilities = ElementTree.fromstring(capabilities_xml)
    architecture = capabilities.findtext("host/cpu/arch", "")
    guest = capabilities.find(f"guest[os_type='hvm']/arch[@name='{architecture}']")
    if guest is None:
        raise Fatal(f"libvirt has no emulator for {architecture}: install QEMU's system emulator")

    types = [domain.get("type") for domain in guest.findall("domain")]
    why_no_kvm = _why_no_kvm(architecture, root) if "kvm" in types else "libvirt does not offer it"
    preferred = options.preferred_domain_types
    working = [name for name in preferred if name in types and not (name == "kvm" and why_no_kvm)]
    if not working:
        hint = f"; KVM does not, as {why_no_kvm}" if why_no_kvm else ""
        raise Fatal(f"none of --preferred-domain-types {','.join(preferred)} works here{hint}")

    cells = cells_of(capabilities, cpus_in(options.dedicated_cpus))
    devices, device_errors = find_devices(root, options.listed_devices)
    cores = tuple(core for cell in cells for core in cell.dedicated_cores)
    shared = cpus - sum(len(core.threads) for core in cores)
    page_size, pages = _hugepages(root) if options.enable_hugepages else (0, 0)
    ledger = Ledger(
        cpus=int(shared * options.cpu_overcommit),
        memory=page_size * pages if options.enable_hugepages else memory - options.reserved_memory,
        devices=tuple(devices),
        largest_guest=shared,
        cores=cores,
        nodes=tuple(_node(cell, options, page_size, len(cells)) for cell in cells),
    )
    dac_label = capabilities.findtext("host/secmodel[model='dac']/baselabel", "")
    return Host(
        architecture,
        working[0],
        _machine_type(guest, options.preferred_machine_types),
        selinux=capabilities.find("host/secmodel[model='selinux']") is not None,
        ledger=ledger,
        why_no_kvm=why_no_kvm if "kvm" in preferred else "",
        libvirt_version=libvirt_version,
        sees_firmware=bool(descriptors()),
        apparmor=capabilities.find("host/secmodel[model='apparmor']") is not None,
        qemu_user=int(user[1]) if (user := re.match(r"\+(\d+):", dac_label)) else None,
        cpu_model=options.cpu_model,
        cells=tuple(cells),
        device_errors=tuple(device_errors),
    )


def _node(cell: Cell, options: RuntimeOptions, page_size: int, node_count: int) -> Node:
    memory = cell.memory - options.reserved_memory // node_count
    if options.enable_hugepages:
        memory = cell.hugepages.get(page_size, 0)
    shared = len(cell.shared_cpus)
    return Node(cell.number, int(shared * options.cpu_overcommit), memory, shared)


def _why_no_kvm(architecture: str, root: Path) -> str:
    # Some clouds show /dev/kvm without the CPU's part of it, and a guest then hangs.
    cpu_info = (root / "proc/cpuinfo").read_text()
    if architecture == "x86_64" and not re.search(r"\b(vmx|svm)\b", cpu_info):
        return "the CPU has neither the vmx nor the svm flag"
    return ""


def _hugepages(root: Path) -> tuple[int, int]:
    """Their usual size, and how many there are."""
    figures = dict(re.findall(r"(\w+):\s+(\d+)", (root / "proc/meminfo").read_text()))
    return int(figures.get("Hugepagesize", 0)) * 1024, int(figures.get("HugePages_Total", 0))


def _machine_type(guest: ElementTree.Element, preferred: Sequence[str]) -> str:
    """The full name with its version, so that an upgrade of QEMU changes no guest's hardware."""
    machines = {m.text: m.get("canonical") or m.text or "" for m in guest.iter("machine")}
    for name in preferred:
        if found := machines.get(name) or machines.get(name.removeprefix("pc-")):
            return found
    raise Fatal(f"QEMU has none of --preferred-machine-types {','.join(preferred)}")
