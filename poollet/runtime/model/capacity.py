"""One ledger of CPUs, dedicated cores, memory and PCI devices for all classes."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from iri.resources import DEDICATED_CORES, DISK_IOPS, NIC_RATE, ONE_NUMA_NODE, devices_in
from poollet.runtime.model.hardware import Hardware, Tuning

LEAST_MEMORY = 16 << 20  # below it, no firmware gets as far as the kernel

Resources = Mapping[str, int]
_NOWHERE = Tuning()
_WAYS_OUT = {"cpu": " (stopped Machines count too; --cpu-overcommit shares CPUs among more)"}


class PciDevice(NamedTuple):
    """A device of the host that a guest can have."""

    kind: str  # its resource name
    address: str
    other_functions: tuple[str, ...] = ()  # they must go with it
    node: int = 0


class Core(NamedTuple):
    """A physical core that a guest can have to itself."""

    threads: tuple[int, ...]
    node: int = 0


class Node(NamedTuple):
    """A NUMA node. Only the VMs that are bound to it count against it."""

    number: int
    cpus: int
    memory: int
    largest_guest: int


@dataclass(frozen=True)
class Ledger:
    """What a host has free."""

    cpus: int  # shared ones
    memory: int
    devices: tuple[PciDevice, ...]
    largest_guest: int  # in shared CPUs: overcommitting shares them, but makes none
    cores: tuple[Core, ...] = ()  # those that the operator has set aside
    nodes: tuple[Node, ...] = ()

    def without(self, machines: Iterable[Hardware]) -> Self:
        machines = list(machines)
        devices = {address for machine in machines for address in machine.gpus}
        threads = {thread for machine in machines for thread in machine.tuning.cores}
        return dataclasses.replace(
            self,
            cpus=self.cpus - _shared_cpus(machines),
            memory=self.memory - sum(machine.memory for machine in machines),
            devices=tuple(
                each
                for each in self.devices
                if devices.isdisjoint([each.address, *each.other_functions])
            ),
            cores=tuple(core for core in self.cores if threads.isdisjoint(core.threads)),
            nodes=tuple(_left_of(node, machines) for node in self.nodes),
        )

    def fits(self, wanted: Resources) -> int:
        """How many such VMs fit."""
        anywhere = self._count(wanted)
        if not wanted.get(ONE_NUMA_NODE):
            return anywhere
        return min(anywhere, sum(self.within(node.number)._count(wanted) for node in self.nodes))

    def allot(self, wanted: Resources, present: Tuning = _NOWHERE) -> Hardware:
        """For one that fits. It keeps its present node and cores if it can."""
        node = self._node_for(wanted, present.node) if wanted.get(ONE_NUMA_NODE) else None
        free = self if node is None else self.within(node)
        devices = [
            each
            for kind, count in sorted(devices_in(wanted).items())
            for each in free._devices_of(kind)[:count]
        ]
        own_first = sorted(free.cores, key=lambda core: core.threads[0] not in present.cores)
        cores = own_first[: free._cores_for(wanted)] if wanted.get(DEDICATED_CORES) else ()
        tuning = Tuning(
            cores=tuple(thread for core in cores for thread in core.threads),
            node=node,
            disk_iops=wanted.get(DISK_IOPS, 0),
            nic_rate=wanted.get(NIC_RATE, 0),
        )
        return Hardware(
            cpus=wanted.get("cpu", 0),
            memory=wanted.get("memory", 0),
            machine_type="",
            gpus=tuple(each.address for each in devices),
            gpu_functions=tuple(other for each in devices for other in each.other_functions),
            device_kinds=tuple(each.kind for each in devices),
            tuning=tuning,
        )

    def within(self, number: int) -> "Ledger":
        """The part that one NUMA node has."""
        node = next((each for each in self.nodes if each.number == number), Node(number, 0, 0, 0))
        return Ledger(
            cpus=min(self.cpus, node.cpus),
            memory=min(self.memory, node.memory),
            devices=tuple(each for each in self.devices if each.node == number),
            largest_guest=node.largest_guest,
            cores=tuple(core for core in self.cores if core.node == number),
            nodes=(node,),
        )

    def shortage(self, wanted: Resources) -> str:
        """Why none fits. It names no figure that changes as machines come and go."""
        if error := self._validation_error(wanted):
            return error
        scarce = sorted(name for name, count in self._counts(wanted).items() if count < 1)
        if not scarce:
            return "no one NUMA node has all that it needs free"
        hints = "".join(_WAYS_OUT.get(name, "") for name in scarce)
        return f"the host has too little free {' and '.join(scarce)}{hints}"

    def _node_for(self, wanted: Resources, present: int | None) -> int:
        if present is not None and self.within(present).fits(wanted):
            return present
        return max((each.number for each in self.nodes), key=lambda n: self.within(n).fits(wanted))

    def _count(self, wanted: Resources) -> int:
        return 0 if self._validation_error(wanted) else max(0, min(self._counts(wanted).values()))

    def _counts(self, wanted: Resources) -> dict[str, int]:
        """For how many such VMs each resource suffices."""
        counts = {"memory": self.memory // wanted["memory"]}
        if wanted.get(DEDICATED_CORES):
            counts["cores of --dedicated-cpus"] = len(self.cores) // self._cores_for(wanted)
        else:
            counts["cpu"] = self.cpus // wanted["cpu"]
        for kind, need in devices_in(wanted).items():
            counts[kind] = len(self._devices_of(kind)) // need
        return counts

    def _validation_error(self, wanted: Resources) -> str:
        if wanted.get("cpu", 0) < 1 or wanted.get("memory", 0) < LEAST_MEMORY:
            return "a class needs at least 1 cpu and 16Mi of memory"
        if min(wanted.values()) < 0:
            return "a capability is negative"
        if wanted["cpu"] > self.largest_guest and not wanted.get(DEDICATED_CORES):
            return f"the host has only {self.largest_guest} CPUs"
        return ""

    def _cores_for(self, wanted: Resources) -> int:
        """A core is never split between guests. Where cores differ, the smallest counts."""
        threads = min((len(core.threads) for core in self.cores), default=1)
        return math.ceil(wanted["cpu"] / threads)

    def _devices_of(self, kind: str) -> list[PciDevice]:
        return [each for each in self.devices if each.kind == kind]


def _shared_cpus(machines: Iterable[Hardware]) -> int:
    return sum(machine.cpus for machine in machines if not machine.tuning.cores)


def _left_of(node: Node, machines: Iterable[Hardware]) -> Node:
    bound = [machine for machine in machines if machine.tuning.node == node.number]
    memory = node.memory - sum(machine.memory for machine in bound)
    return node._replace(cpus=node.cpus - _shared_cpus(bound), memory=memory)
