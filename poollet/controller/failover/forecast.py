"""What would happen if a host died now."""

from poollet.api.compute import CONTROL_PLANE, Machine, MachinePool
from poollet.api.failover import FAILOVER, Failover, Forecast, failover_of
from poollet.api.snapshots import VERIFIES, boot_problem_of, booted_backup_of
from poollet.controller.failover.destinations import Destinations, why_tied_to_its_host
from poollet.controller.failover.switches import Switches
from poollet.controller.framework.capacity import Capacity, Ledger
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.liveness import Liveness
from poollet.controller.scheduling.placement import NoPoolFits


class Forecaster:
    """Places a pool's Machines on copies of the ledgers, so it tells whether all fit together."""

    def __init__(self, cluster: Cluster) -> None:
        self._capacity = cluster.shared(Capacity)
        self._destinations = cluster.shared(Destinations)
        self._liveness = cluster.shared(Liveness)
        self._switches = cluster.shared(Switches)
        self._pools = cluster.watch(MachinePool)

    async def forecast(self, pool: str) -> list[Forecast]:
        obstacle = self._why_not_fenced(pool)
        ledgers = {name: each.copy() for name, each in self._capacity.ledgers.items()}
        going_to: dict[str, str] = {}
        forecasts = []
        for machine in self._destinations.machines_of(pool):
            if machine.deleting or VERIFIES in machine.metadata.annotations:
                continue
            snapshots = self._destinations.snapshots_of(machine)
            backup = self._destinations.newest_backup(machine)
            problem = self._why_not_brought_back(machine, has_backup=bool(backup))
            problem = await self._place(machine, ledgers, going_to, problem) or obstacle
            forecasts.append(
                Forecast(
                    machine=str(machine.key),
                    failover=failover_of(machine),
                    pool=going_to.get(machine.uid, ""),
                    has_local_disks=bool(machine.local_disks),
                    backup_time=backup.status.taken_at if backup else None,
                    booted_backup_time=booted_backup_of(snapshots) or None,
                    boot_problem=boot_problem_of(snapshots),
                    problem=problem,
                )
            )
        return forecasts

    async def _place(
        self, machine: Machine, ledgers: dict[str, Ledger], going_to: dict[str, str], problem: str
    ) -> str:
        """One that a person could bring back gets a pool too, after all that ask for failover."""
        if problem and failover_of(machine) is not Failover.NONE:
            return problem
        if why_tied_to_its_host(machine) and not self._can_be_made_anew(machine):
            return problem
        chosen = await self._destinations.choose(machine, ledgers.values(), going_to)
        if isinstance(chosen, NoPoolFits):
            return problem or f"no other pool would take it: {chosen.why}"
        going_to[machine.uid] = chosen
        ledgers[chosen].count(machine.uid, self._capacity.resources_of(machine))
        return problem

    def _can_be_made_anew(self, machine: Machine) -> bool:
        has_backup = machine.local_disks and self._destinations.newest_backup(machine)
        return bool(has_backup) or self._destinations.would_be_replaced(machine)

    def _why_not_brought_back(self, machine: Machine, *, has_backup: bool) -> str:
        asked = failover_of(machine)
        if asked is Failover.NONE:
            return typo_in_failover(machine) or "it does not ask for failover"
        tie = why_tied_to_its_host(machine)
        if not tie or self._destinations.would_be_replaced(machine):
            return ""
        if not machine.local_disks:
            return tie
        if asked is Failover.RESTART:
            return (
                f'its disk "{machine.local_disks[0]}" is on its host: put it in Ceph, '
                f"or run `poollet failover {machine.name} --from-backup`"
            )
        return "" if has_backup else "it has local disks and no backup: give it a SnapshotSchedule"

    def _why_not_fenced(self, name: str) -> str:
        pools = [
            p for p in self._pools.objects.values() if not self._liveness.is_marked_off(p.name)
        ]
        survivors = [each for each in pools if self._survives(each, name)]
        if 2 * len(survivors) <= len(pools):
            return (
                f"without {name}, only {len(survivors)} of {len(pools)} hosts would answer, "
                "and a failover takes more than half"
            )
        return self.why_no_quorum(name) or self._switches.problem_of(name)

    def why_no_quorum(self, name: str) -> str:
        voters = [p for p in self._pools.objects.values() if CONTROL_PLANE in p.metadata.labels]
        if voters and 2 * sum(self._survives(each, name) for each in voters) <= len(voters):
            return f"without {name} the control plane would have no quorum: give it three members"
        return ""

    def _survives(self, pool: MachinePool, lost: str) -> bool:
        return not (pool.name == lost or pool.is_silent or self._liveness.is_marked_off(pool.name))


def typo_in_failover(machine: Machine) -> str:
    asked = machine.metadata.annotations.get(FAILOVER, Failover.NONE)
    if asked.strip().lower() in map(str, Failover):
        return ""
    return f"its annotation {FAILOVER} is {asked[:40]!r}, and not true, false or from-backup"
