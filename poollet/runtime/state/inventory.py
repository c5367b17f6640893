"""What the host has, what is taken, and so what fits."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import structlog
from msgspec.structs import replace

from iri.keys import MACHINE_UID, machine_name
from iri.resources import DEDICATED_CORES, NIC_RATE, ONE_NUMA_NODE, devices_in
from iri.service import Invalid, NoCapacity, NotFound, Refused, RuntimeFailure
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Waiting
from poollet.base.work_queue import WorkQueue
from poollet.runtime.domain.observed import usage
from poollet.runtime.domain.tuning import CANNOT_LIMIT
from poollet.runtime.host.survey import Host
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.model.capacity import LEAST_MEMORY, Ledger, Resources
from poollet.runtime.model.hardware import Hardware
from poollet.runtime.model.profile import platform_in
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import quoted
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store

log = structlog.get_logger()

_WITHOUT_LIMITS = ("isolated", "apinet")  # plug-ins


class Inventory:
    """Admits VMs by the host's capacity."""

    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        hypervisor: Hypervisor,
        feed: Feed,
        fixed_classes: Sequence[iri.MachineClass] | None,
        wake: Callable[[str], None],
    ) -> None:
        self._options = options
        self._store = store
        self._hypervisor = hypervisor
        self._feed = feed
        self._fixed = fixed_classes is not None
        self._classes = _by_name(fixed_classes or ())
        self._host: Host | None = None
        self._foreign: list[Hardware] = []
        self._waiting_for_capacity: set[str] = set()
        self._wake = wake
        self.queue = WorkQueue("host", self._count_foreign)

    def host(self) -> Host:
        if self._host is None:
            raise RuntimeFailure(self._hypervisor.why_away)
        return self._host

    async def refresh(self, host: Host) -> None:
        await self._count_foreign("domains")
        if host != self._host:
            log.info("using libvirt", domain_type=host.domain_type, machine_type=host.machine_type)
            if host.why_no_kvm:
                log.warning(f"guests run slowly, without KVM: {host.why_no_kvm}")
            for error in host.device_errors:
                log.warning(f"a device of --pci-devices is not offered: {error}")
        self._host = host
        await self._follow_dedicated_cpus()
        self._feed.capacity_changed()

    def offer(self, classes: Sequence[iri.MachineClass]) -> None:
        if not self._fixed and _by_name(classes) != self._classes:
            self._classes = _by_name(classes)
            self._feed.capacity_changed()

    def class_statuses(self) -> list[iri.MachineClassStatus]:
        empty = self.host().ledger.without(self._foreign)
        return [
            iri.MachineClassStatus(
                machine_class={"name": name, "capabilities": {"resources": resources}},
                quantity=empty.fits(resources),
            )
            for name, resources in self._classes.items()
        ]

    def allocatable(self, promised: Mapping[str, str]) -> dict[str, int]:
        """How many more VMs of each class fit, once the promised Machines have theirs."""
        free = self._free()
        coming = [name for uid, name in promised.items() if not self._store.has(MACHINE_UID, uid)]
        for class_name, count in sorted(Counter(coming).items()):
            resources = self._classes.get(class_name, {})
            for _ in range(min(count, free.fits(resources))):
                free = free.without([free.allot(resources)])
        return {name: free.fits(resources) for name, resources in self._classes.items()}

    def amounts(self) -> dict[str, extension.Amount]:
        """A running domain that is not ours counts as used."""
        whole, free = self.host().ledger, self._free()
        return {
            "cpu": extension.Amount(used=whole.cpus - free.cpus, total=whole.cpus),
            "memory": extension.Amount(used=whole.memory - free.memory, total=whole.memory),
        }

    def shortages(self) -> dict[str, str]:
        """For each class of which no more fit, why."""
        free = self._free()
        return {
            name: free.shortage(each) for name, each in self._classes.items() if not free.fits(each)
        }

    def admit(self, class_name: str, profile: extension.Profile) -> Hardware:
        """The hardware of a new VM."""
        return replace(
            self.allot(self._resources_of(class_name), class_name),
            machine_type=self.host().machine_type,
            hugepages=self._options.enable_hugepages,
            guest_agent=self._options.guest_agent_type == "Qemu",
            platform=platform_in(profile),
            is_tuned=True,
            revision=3 if self.host().is_x86 else 2,
        )

    def allot(self, resources: Resources, class_name: str) -> Hardware:
        """The capacity is taken once a record with that hardware is stored."""
        free = self._free()
        if not free.fits(resources):
            raise NoCapacity(f'no capacity for class "{class_name}": {free.shortage(resources)}')
        return free.allot(resources)

    def resized(self, record: Record, class_name: str) -> Record:
        """The record of that VM in another class, with the capacity for it."""
        resources = self._resources_of(class_name)
        if devices_in(resources) != record.hardware.devices:
            raise Invalid("the number of its GPUs and other PCI devices can't change")
        if resources.get(NIC_RATE) and any(nic.plugin in _WITHOUT_LIMITS for nic in record.nics):
            raise Invalid(CANNOT_LIMIT)
        return self._placed_anew(replace(record, class_name=class_name), resources)

    async def _follow_dedicated_cpus(self) -> None:
        """A VM whose cores are no longer set aside gets others at its next start."""
        set_aside = {thread for core in self.host().ledger.cores for thread in core.threads}

        def with_other_cores(record: Record) -> Record:
            wanted = record.with_next_hardware_applied().hardware
            return record if record.migration else self._placed_anew(record, wanted.resources)

        for record in list(self._store.records.values()):
            if not set_aside.issuperset(record.wanted_hardware.tuning.cores):
                try:
                    await self._store.update(record.id, with_other_cores)
                except (Refused, NotFound) as error:
                    why = f"its cores are not among --dedicated-cpus, so it shares them: {error}"
                    log.warning(why, machine=machine_name(record.labels))

    def _placed_anew(self, record: Record, resources: Resources) -> Record:
        wanted = {name: resources[name] for name in resources.keys() - devices_in(resources)}
        free = self._free(besides=record.id)
        if wanted.get(ONE_NUMA_NODE) and record.hardware.gpus:
            free = free.within(self._node_of_devices(record.hardware))
        if not (_is_no_larger(wanted, record.reservation) or free.fits(wanted)):
            raise NoCapacity(
                f'no capacity for class "{record.class_name}": {free.shortage(wanted)}'
            )
        size = free.allot(wanted, present=record.hardware.tuning)
        then = replace(
            record.wanted_hardware, cpus=size.cpus, memory=size.memory, tuning=size.tuning
        )
        return record.wanting(then)

    def _node_of_devices(self, hardware: Hardware) -> int:
        nodes = {each.node for each in self.host().ledger.devices if each.address in hardware.gpus}
        if len(nodes) != 1:
            raise Invalid("its PCI devices are not on one NUMA node")
        return nodes.pop()

    async def release_capacity(self, machine_id: str) -> None:
        """Frees the CPUs and memory of a VM that may never start. Its devices and cores stay."""
        if self._store.get(machine_id).holds_capacity:
            await self._store.update(machine_id, lambda now: replace(now, holds_capacity=False))
            self.capacity_was_freed()

    async def reclaim_capacity(self, machine_id: str) -> None:
        """Gives them back to it. Raises `Waiting` if others have taken the capacity since."""

        def with_capacity(record: Record) -> Record:
            hardware = record.hardware
            wanted = {"cpu": hardware.cpus, "memory": hardware.memory}
            wanted[DEDICATED_CORES] = int(bool(hardware.tuning.cores))
            free = self._free(besides=record.id)
            if hardware.tuning.node is not None:
                free = free.within(hardware.tuning.node)
            if not record.holds_capacity and not free.fits(wanted):
                self._waiting_for_capacity.add(machine_id)
                raise Waiting(f"it waits for capacity: {free.shortage(wanted)}")
            return replace(record, holds_capacity=True)

        await self._store.update(machine_id, with_capacity)
        self._feed.capacity_changed()

    def capacity_was_freed(self) -> None:
        while self._waiting_for_capacity:
            self._wake(self._waiting_for_capacity.pop())
        self._feed.capacity_changed()

    def _resources_of(self, class_name: str) -> Resources:
        if class_name not in self._classes:
            raise Invalid(f"the runtime has no class {quoted(class_name)}")
        return self._classes[class_name]

    def _free(self, besides: str = "") -> Ledger:
        others = (record for record in self._store.records.values() if record.id != besides)
        ours = [each for record in others for each in record.reservations]
        return self.host().ledger.without([*self._foreign, *ours])

    async def _count_foreign(self, _: str) -> None:
        others = await self._hypervisor.domains(besides=set(self._store.records))
        foreign = [
            usage(other.xml)
            for other in sorted(others)
            if other.active and other.id not in self._store.records
        ]
        if foreign != self._foreign:
            self._foreign = foreign
            self.capacity_was_freed()


def _is_no_larger(wanted: Resources, held: Hardware) -> bool:
    """Such a size is granted even on a host that is overbooked."""
    if wanted.get(DEDICATED_CORES) or wanted.get(ONE_NUMA_NODE) or held.tuning.cores:
        return False
    has_cpus = 0 < wanted.get("cpu", 0) <= held.cpus
    return has_cpus and LEAST_MEMORY <= wanted.get("memory", 0) <= held.memory


def _by_name(classes: Sequence[iri.MachineClass]) -> dict[str, Resources]:
    return {each.name: dict(each.capabilities.resources) for each in classes}
