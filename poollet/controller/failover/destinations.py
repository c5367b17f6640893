"""Where a lost host's Machines go. The takeover and its forecast both ask here."""

from collections.abc import Iterable, Mapping

from poollet.api.compute import Machine
from poollet.api.failover import Failover, failover_of
from poollet.api.operations.evictions import LEAVES_DISKS
from poollet.api.snapshots import MachineSnapshot
from poollet.api.trash import UNDELETES
from poollet.controller.fleets.owners import Owners
from poollet.controller.framework.capacity import Capacity, Ledger
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.host_reports import HostReports
from poollet.controller.framework.indexes import by_machine, by_pool
from poollet.controller.scheduling.constraints import Constraints
from poollet.controller.scheduling.placement import NoPoolFits, relocate


class Destinations:
    """Answers from the caches, and changes nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._capacity = cluster.shared(Capacity)
        self._constraints = cluster.shared(Constraints)
        self._owners = cluster.shared(Owners)
        self._hosts = cluster.shared(HostReports)
        self._machines = cluster.index(Machine, by_pool)
        self._snapshots = cluster.index(MachineSnapshot, by_machine)

    def machines_of(self, pool: str) -> list[Machine]:
        """In their turn: those that ask for failover, and of them the largest, come first."""

        def turn(machine: Machine) -> tuple[object, ...]:
            memory = self._capacity.resources_of(machine).get("memory", 0)
            return failover_of(machine) is Failover.NONE, -memory, machine.key

        return sorted(self._machines[pool], key=turn)

    async def choose(
        self, machine: Machine, ledgers: Iterable[Ledger], going_to: Mapping[str, str] = {}
    ) -> str | NoPoolFits:
        """`going_to` has, by UID, the pools of Machines that are imagined to have moved."""
        needs = await self._constraints.of(machine, going_to)
        if machine.local_disks:  # a host that has its former VM would start that
            vm_id = machine.status.vm_id
            ledgers = [e for e in ledgers if vm_id not in self._hosts.vms_in(e.pool.name)]
        return relocate(machine, needs, ledgers)

    def snapshots_of(self, machine: Machine) -> list[MachineSnapshot]:
        return [e for e in self._snapshots[machine.key] if e.status.machine_uid == machine.uid]

    def newest_backup(self, machine: Machine) -> MachineSnapshot | None:
        own = (each for each in self.snapshots_of(machine) if each.has_backup)
        return max(own, key=lambda each: each.status.taken_at or "", default=None)

    def would_be_replaced(self, machine: Machine) -> bool:
        """By a fleet that can put the new one elsewhere. One with all its data in Ceph waits."""
        fleet = self._owners.owner_of(machine)
        if not (fleet and why_tied_to_its_host(machine)):
            return False
        if LEAVES_DISKS in machine.metadata.annotations:  # only a user gives its data up
            return False
        pinned_to = fleet.spec.template.spec.machine_pool_ref
        return not pinned_to or pinned_to.name != machine.pool


def why_tied_to_its_host(machine: Machine) -> str:
    """Only a VM that has a remote volume never starts without the API's word."""
    if machine.local_disks:
        return f'its disk "{machine.local_disks[0]}" is there'
    if UNDELETES in machine.metadata.annotations:
        return "its VM is still in the trash there"
    has_remote = any(each.ref.name and each.state == "Attached" for each in machine.status.volumes)
    is_new = not machine.status.machine_id and bool(machine.spec.volumes)
    if not (has_remote or is_new):
        return "that host would start it again by itself, as it has no Volume"
    return ""
