"""The host's NUMA nodes and cores, from libvirt's capabilities."""

from collections.abc import Iterator, Set
from typing import NamedTuple
from xml.etree.ElementTree import Element

from poollet.base.errors import Fatal
from poollet.runtime.model.capacity import Core
from poollet.runtime.options import cpus_in


class Cell(NamedTuple):
    """One NUMA node."""

    number: int
    memory: int
    hugepages: dict[int, int]  # by their size, how many bytes it has of them
    shared_cpus: tuple[int, ...]
    dedicated_cores: tuple[Core, ...]


def cells_of(capabilities: Element, dedicated: Set[int]) -> list[Cell]:
    cells = [_cell(each, dedicated) for each in capabilities.iterfind("host/topology/cells/cell")]
    found = {cpu for cell in cells for core in cell.dedicated_cores for cpu in core.threads}
    if missing := dedicated - found:
        raise Fatal(f"--dedicated-cpus: the host has no CPU {min(missing)}")
    if dedicated and not any(cell.shared_cpus for cell in cells):
        raise Fatal("--dedicated-cpus must leave a core for the host and for QEMU's own threads")
    return cells


def _cell(cell: Element, dedicated: Set[int]) -> Cell:
    number = int(cell.attrib["id"])
    cores = sorted(set(_cores(cell)))
    for threads in cores:
        if not (dedicated.isdisjoint(threads) or dedicated >= set(threads)):
            listed = " and ".join(map(str, threads))
            raise Fatal(f"--dedicated-cpus: CPUs {listed} are one core, so give all or none")
    sizes = {int(each.attrib["size"]) << 10: int(each.text or 0) for each in cell.iterfind("pages")}
    return Cell(
        number,
        memory=int(cell.findtext("memory", "0")) << 10,
        hugepages={size: size * count for size, count in sizes.items()},
        shared_cpus=tuple(sorted({cpu for threads in cores for cpu in threads} - dedicated)),
        dedicated_cores=tuple(Core(each, number) for each in cores if each[0] in dedicated),
    )


def _cores(cell: Element) -> Iterator[tuple[int, ...]]:
    for cpu in cell.iterfind("cpus/cpu"):
        yield tuple(sorted(cpus_in((cpu.get("siblings") or cpu.attrib["id"]).split(","))))
