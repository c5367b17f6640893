"""A VM's hardware, apart from its volumes and NICs. Field names are the stored format."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from iri.resources import DEDICATED_CORES, DISK_IOPS, GPU, NIC_RATE, ONE_NUMA_NODE
from poollet.base.text import quantity
from poollet.runtime.model.profile import Platform

PORTS = 30  # the places for a VM's volumes, NICs and PCI devices
# A running guest must find the same on each host, so a change to these needs a new `revision`.
MEMORY_SLOTS = 8
_MEMORY_BLOCK = 128 << 20  # Linux takes no less
_LEAST_TO_GROW = 1 << 30  # Linux sets 64 MiB aside once it may get memory above 4 GiB
_MOST_TO_GROW_TO = 256 << 30  # with more, some CPUs lack the address bits
_MOST_CPUS = 128


class Size(NamedTuple):
    """CPUs, and memory in bytes."""

    cpus: int
    memory: int


class Firmware(Struct, frozen=True):
    """UEFI firmware, as the paths of its two flash images on the host."""

    code: str
    variables: str  # the template of a machine's own variable store
    format: str = "raw"


class Tuning(Struct, frozen=True):
    """Where on the host the VM runs, and how fast it may. The guest sees none of it."""

    cores: tuple[int, ...] = ()  # all threads of its dedicated cores, as the host's CPU numbers
    node: int | None = None  # the NUMA node of its CPUs, memory and devices
    disk_iops: int = 0
    nic_rate: int = 0  # in bits a second


class Hardware(Struct, frozen=True):
    """What the VM is built of. It changes by `NextHardware`: while it runs, only by growing."""

    cpus: int
    memory: int
    machine_type: str
    gpus: tuple[str, ...] = ()  # the host's PCI devices of any kind; they take the first ports
    hugepages: bool = False
    guest_agent: bool = False
    foreign_ports: tuple[int, ...] = ()  # root ports that libvirt-provider filled otherwise
    gpu_functions: tuple[str, ...] = ()  # the other PCI functions of its GPUs, such as their sound
    firmware: Firmware | None = None  # recorded once it is known, so that no upgrade changes it
    platform: Platform = Platform()
    device_kinds: tuple[str, ...] = ()  # the resource name of each in `gpus`; else NVIDIA's
    tuning: Tuning = Tuning()
    is_tuned: bool = False  # it has queues, an I/O thread and free page reporting, and no PXE ROM
    # From 2 on, it has one socket, and without KVM a CPU with x86-64-v2. From 3 on, it can grow.
    revision: int = 1
    root_ports: int = PORTS  # the ports after these are slots of a bridge, which boots quicker
    # Hot-plugged since its start. `cpus` and `memory` include them.
    added_cpus: int = 0
    added_memory: tuple[int, ...] = ()

    @property
    def size_at_start(self) -> Size:
        return Size(self.cpus - self.added_cpus, self.memory - sum(self.added_memory))

    @property
    def headroom(self) -> Size | None:
        """How large it can become while it runs."""
        cpus, memory = self.size_at_start
        is_placed = self.gpus or self.hugepages or self.tuning.cores or self.tuning.node is not None
        fits = _LEAST_TO_GROW <= memory < _MOST_TO_GROW_TO and cpus <= _MOST_CPUS
        if self.revision < 3 or is_placed or not fits or memory % (1 << 20):
            return None
        return Size(
            min(max(8, 2 * cpus), _MOST_CPUS), min(max(8 << 30, 4 * memory), _MOST_TO_GROW_TO)
        )

    def why_not_hot_plug(self, cpus: int = 0, memory: int = 0) -> str:
        """Why it can't get that many more while it runs. Empty if it can."""
        if cpus < 0 or memory < 0:
            return "a running guest can't shrink"
        if not (most := self.headroom):
            return "it was started without headroom to grow" if cpus or memory else ""
        if self.cpus + cpus > most.cpus or self.memory + memory > most.memory:
            return f"its headroom ends at {most.cpus} CPUs and {quantity(most.memory)}"
        if memory % _MEMORY_BLOCK:
            return f"a running guest's memory grows by multiples of {quantity(_MEMORY_BLOCK)}"
        if memory and len(self.added_memory) >= MEMORY_SLOTS:
            return f"its memory has grown {MEMORY_SLOTS} times since its start"
        return ""

    @property
    def has_grown(self) -> bool:
        return bool(self.added_cpus or self.added_memory)

    @property
    def devices(self) -> dict[str, int]:
        return dict(Counter(self.device_kinds or [GPU] * len(self.gpus)))

    @property
    def resources(self) -> dict[str, int]:
        """What a class would ask for, to get the like on another host."""
        return {
            "cpu": self.cpus,
            "memory": self.memory,
            **self.devices,
            DEDICATED_CORES: int(bool(self.tuning.cores)),
            ONE_NUMA_NODE: int(self.tuning.node is not None),
            DISK_IOPS: self.tuning.disk_iops,
            NIC_RATE: self.tuning.nic_rate,
        }

    @property
    def has_guest_agent(self) -> bool:
        return self.guest_agent or self.platform.guest_agent


class NextHardware(Struct, frozen=True):
    """The part of the hardware that can change, as the VM is to have it from its next start on."""

    cpus: int
    memory: int
    platform: Platform
    tuning: Tuning = Tuning()


class EfiVar(Struct, frozen=True):
    """A UEFI variable that the guest has from its first boot on."""

    name: str
    uuid: str
    value: str


def functions_of(gpu: str, functions: Iterable[str]) -> list[str]:
    """Those of the PCI addresses that belong to this GPU."""
    return [each for each in functions if pci_slot(each) == pci_slot(gpu)]


def pci_slot(address: str) -> str:
    return address.rpartition(".")[0]
