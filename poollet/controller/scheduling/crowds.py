"""Finds where the others of a Machine's fleet are."""

from collections.abc import Callable, Mapping
from typing import Any

from poollet.api.compute import Machine, MachinePool
from poollet.api.meta import Key
from poollet.controller.cluster import Cluster
from poollet.controller.fleets.owners import Owners
from poollet.controller.scheduling.spreading import Crowd
from poollet.kube.informer import Change


class Crowds:
    """`changed` is called when a fleet is to spread otherwise."""

    def __init__(self, cluster: Cluster, changed: Callable[[], None] = lambda: None) -> None:
        def owner_changed(change: Change[Any]) -> None:
            if change.before and change.before.spec.spread != change.subject.spec.spread:
                changed()

        self._owners = Owners(cluster, owner_changed)
        self._pools = cluster.watch(MachinePool)

    def around(self, machine: Machine, going_to: Mapping[str, str]) -> Crowd | None:
        """`going_to` has, by UID, the pools of Machines that are on their way."""
        owner = self._owners.owner_of(machine)
        if not (owner and owner.spec.spread):
            return None
        others = (
            (each, self._pools.get(Key("", going_to.get(each.uid, each.pool))))
            for each in self._owners.whole_fleet_of(owner)
        )
        return Crowd.around(machine, owner.spec.spread, others)
