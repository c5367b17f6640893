"""Which fleet a Machine belongs to, and which Machines a fleet has."""

from collections.abc import Callable
from typing import Any

from poollet.api.compute import Machine
from poollet.api.fleets import MachineGroup, MachineSet
from poollet.api.meta import Object
from poollet.controller.apply import owner_uid
from poollet.controller.cluster import Cluster
from poollet.kube.informer import Change, Informer

Owner = MachineSet | MachineGroup
OWNER_KINDS: dict[str, type[Owner]] = {k.kind_name(): k for k in (MachineSet, MachineGroup)}


class Owners:
    """`changed` hears of each change to a set or a group."""

    def __init__(
        self, cluster: Cluster, changed: Callable[[Change[Any]], None] = lambda _: None
    ) -> None:
        self._machines = cluster.index(Machine, owner_uid)
        self._sets = cluster.index(MachineSet, owner_uid)
        self._owners: dict[str, Informer[Any]] = {
            name: cluster.watch(kind, changed) for name, kind in OWNER_KINDS.items()
        }

    def owner_of(self, machine: Machine) -> Owner | None:
        named = machine.controller
        if not (named and named.kind in self._owners):
            return None
        owner: Owner | None = self._owners[named.kind].get(machine.neighbour(named.name))
        return owner if owner and machine.is_controlled_by(owner) else None

    def machines_of(self, owner: Object) -> list[Machine]:
        return self._machines[owner.uid]

    def whole_fleet_of(self, owner: Owner) -> list[Machine]:
        """With those of its deployment's other sets."""
        if isinstance(owner, MachineSet) and owner.controller:
            sets = self._sets[owner.controller.uid]
            return [machine for each in sets for machine in self.machines_of(each)]
        return self.machines_of(owner)
