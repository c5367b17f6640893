"""What this host can run, from libvirt's capabilities and the kernel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from poollet.base.errors import Fatal
from poollet.runtime.host.firmware import descriptors
from poollet.runtime.host.gpus import find_gpus
from poollet.runtime.model.capacity import Ledger
from poollet.runtime.options import RuntimeOptions


@dataclass(frozen=True)
class Host:
    architecture: str
    domain_type: str
    machine_type: str
    selinux: bool
    ledger: Ledger
    why_no_kvm: str = ""
    libvirt_version: int = 0
    sees_firmware: bool = False  # whether we can choose it, or must leave that to libvirt
    apparmor: bool = False
    cpu_model: str = ""  # for guests that ask for none

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"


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

    for_guests = _hugepages(root) if options.enable_hugepages else memory - options.reserved_memory
    gpus, gpu_functions = find_gpus(root)
    return Host(
        architecture,
        working[0],
        _machine_type(guest, options.preferred_machine_types),
        selinux=capabilities.find("host/secmodel[model='selinux']") is not None,
        ledger=Ledger(int(cpus * options.cpu_overcommit), for_guests, gpus, cpus, gpu_functions),
        why_no_kvm=why_no_kvm if "kvm" in preferred else "",
        libvirt_version=libvirt_version,
        sees_firmware=bool(descriptors()),
        apparmor=capabilities.find("host/secmodel[model='apparmor']") is not None,
        cpu_model=options.cpu_model,
    )


def _why_no_kvm(architecture: str, root: Path) -> str:
    # Some clouds show /dev/kvm without the CPU's part of it, and a guest then hangs.
    cpu_info = (root / "proc/cpuinfo").read_text()
    if architecture == "x86_64" and not re.search(r"\b(vmx|svm)\b", cpu_info):
        return "the CPU has neither the vmx nor the svm flag"
    return ""


def _hugepages(root: Path) -> int:
    figures = dict(re.findall(r"(\w+):\s+(\d+)", (root / "proc/meminfo").read_text()))
    return int(figures.get("HugePages_Total", 0)) * int(figures.get("Hugepagesize", 0)) * 1024


def _machine_type(guest: ElementTree.Element, preferred: Sequence[str]) -> str:
    """The full name with its version, so that an upgrade of QEMU changes no guest's hardware."""
    machines = {m.text: m.get("canonical") or m.text or "" for m in guest.iter("machine")}
    for name in preferred:
        if found := machines.get(name) or machines.get(name.removeprefix("pc-")):
            return found
    raise Fatal(f"QEMU has none of --preferred-machine-types {','.join(preferred)}")
