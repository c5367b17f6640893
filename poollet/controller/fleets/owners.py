"""Which fleet a Machine belongs to, and which Machines a fleet has."""

from typing import Any

from poollet.api.compute import Machine
from poollet.api.fleets import Fleet, MachineDeployment, MachineGroup, MachineSet
from poollet.api.meta import Key, Object
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_owner
from poollet.kube.informer import Informer

Owner = MachineSet | MachineGroup
OWNER_KINDS: dict[str, type[Owner]] = {k.kind_name(): k for k in (MachineSet, MachineGroup)}


class Owners:
    """Looks both up in the caches."""

    def __init__(self, cluster: Cluster) -> None:
        self._machines = cluster.index(Machine, by_owner)
        self._sets = cluster.index(MachineSet, by_owner)
        self._deployments = cluster.watch(MachineDeployment)
        self._owners: dict[str, Informer[Any]] = {
            name: cluster.watch(kind) for name, kind in OWNER_KINDS.items()
        }

    def outermost_of(self, machine: Machine) -> Fleet | None:
        """Its set's deployment, if there is one."""
        owner = self.owner_of(machine)
        if isinstance(owner, MachineSet) and owner.controller:
            return self._deployments.get(owner.neighbour(owner.controller.name)) or owner
        return owner

    def owner_of(self, machine: Machine) -> Owner | None:
        named = machine.controller
        if not (named and named.kind in self._owners):
            return None
        owner: Owner | None = self._owners[named.kind].get(machine.neighbour(named.name))
        return owner if owner and machine.is_controlled_by(owner) else None

    def machines_of(self, owner: Object) -> list[Machine]:
        return self._machines[owner.uid]

    def keys_of_machines(self, owner: Object) -> list[Key]:
        return self._machines.keys(owner.uid)

    def whole_fleet_of(self, owner: Owner) -> list[Machine]:
        """With those of its deployment's other sets."""
        if isinstance(owner, MachineSet) and owner.controller:
            sets = self._sets[owner.controller.uid]
            return [machine for each in sets for machine in self.machines_of(each)]
        return self.machines_of(owner)
