"""One ledger of CPUs, memory and GPUs for all classes."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from iri.hardware import GPU
from poollet.runtime.model.hardware import Hardware, functions_of

LEAST_MEMORY = 16 << 20  # below it, no firmware gets as far as the kernel

Resources = Mapping[str, int]


@dataclass(frozen=True)
class Ledger:
    """What a host has free."""

    cpus: int
    memory: int
    gpus: tuple[str, ...]
    largest_guest: int  # in CPUs: overcommitting shares them, but makes none
    gpu_functions: tuple[str, ...] = ()

    def without(self, machines: Iterable[Hardware]) -> Self:
        machines = list(machines)
        taken = {device for machine in machines for device in machine.gpus}
        return dataclasses.replace(
            self,
            cpus=self.cpus - sum(machine.cpus for machine in machines),
            memory=self.memory - sum(machine.memory for machine in machines),
            gpus=tuple(gpu for gpu in self.gpus if taken.isdisjoint([gpu, *self._functions(gpu)])),
        )

    def allot(self, wanted: Resources) -> Hardware:
        gpus = self.gpus[: wanted.get(GPU, 0)]
        functions = tuple(function for gpu in gpus for function in self._functions(gpu))
        return Hardware(
            cpus=wanted.get("cpu", 0),
            memory=wanted.get("memory", 0),
            machine_type="",
            gpus=gpus,
            gpu_functions=functions,
        )

    def fits(self, wanted: Resources) -> int:
        """How many such VMs fit."""
        if self._flaw(wanted):
            return 0
        counts = [self._free(name) // need for name, need in wanted.items() if need > 0]
        return max(0, min(counts))

    def shortage(self, wanted: Resources) -> str:
        """Why none fits. It names no figure that changes as machines come and go."""
        scarce = sorted(name for name, need in wanted.items() if 0 < need > self._free(name))
        return self._flaw(wanted) or f"the host has too little free {' and '.join(scarce)}"

    def _flaw(self, wanted: Resources) -> str:
        if wanted.get("cpu", 0) < 1 or wanted.get("memory", 0) < LEAST_MEMORY:
            return "a class needs at least 1 cpu and 16Mi of memory"
        if min(wanted.values()) < 0:
            return "a capability is negative"
        if wanted["cpu"] > self.largest_guest:
            return f"the host has only {self.largest_guest} CPUs"
        return ""

    def _free(self, name: str) -> int:
        return {"cpu": self.cpus, "memory": self.memory, GPU: len(self.gpus)}.get(name, 0)

    def _functions(self, gpu: str) -> list[str]:
        return functions_of(gpu, self.gpu_functions)
