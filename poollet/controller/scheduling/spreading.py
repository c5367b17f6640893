"""Keeps a fleet's Machines apart. Pure."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from poollet.api.compute import Machine, MachinePool
from poollet.api.fleets import Spread


def zone_of(pool: MachinePool | None, spread: Spread) -> str | None:
    if not pool:
        return None
    return pool.name if spread.over == "pools" else pool.metadata.labels.get(spread.over)


@dataclass
class TopologySpread:
    """How many others of one Machine's fleet each zone has."""

    spread: Spread
    of_fleet: Counter[str | None] = field(default_factory=Counter)
    of_template: Counter[str | None] = field(default_factory=Counter)  # they outlast a rollout

    @classmethod
    def around(
        cls, machine: Machine, spread: Spread, others: Iterable[tuple[Machine, MachinePool | None]]
    ) -> "TopologySpread":
        topology = cls(spread)
        for other, pool in others:
            if other.uid != machine.uid and not other.deleting:
                zone = zone_of(pool, spread)
                topology.of_fleet[zone] += 1
                topology.of_template[zone] += other.controller == machine.controller
        return topology

    def objection(self, pool: MachinePool) -> tuple[str, str] | None:
        zone = zone_of(pool, self.spread)
        if zone is None:
            return "does", f"not have the label {self.spread.over}, over which its fleet spreads"
        if self.spread.at_most and self.of_fleet[zone] >= self.spread.at_most:
            return "has", "as many of its fleet as `spread.atMost` allows"
        return None

    def density(self, pool: MachinePool) -> tuple[int, int]:
        zone = zone_of(pool, self.spread)
        return self.of_template[zone], self.of_fleet[zone]
