"""A MachineSet's Machines."""

import time
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine, MachinePool, SecretKey
from poollet.api.conditions import TrackedCondition
from poollet.api.fleets import FleetStatus, MachineSet
from poollet.api.meta import Key, Need, timestamp
from poollet.api.operations.evictions import FLEET_FINALIZER, hook_failure
from poollet.api.reasons import FleetReason
from poollet.api.trash import SKIP_TRASH
from poollet.controller.fleets.availability import Availability, let_go
from poollet.controller.fleets.naming import random_letters, secret_name
from poollet.controller.fleets.validation import eviction_awaits, validation_error_of
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.parents import Outcome, Parents, from_template
from poollet.controller.scheduling.spreading import zone_of
from poollet.kube.client import Scope


class Sets:
    """The controller of MachineSets."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sets = Parents(
            cluster,
            "set",
            MachineSet,
            {Machine: Scope()},
            self._machines,
            selector=lambda fleet: fleet.spec.selector,
            on_deletion={SKIP_TRASH: "true"},  # its members are alike, and are replaced at will
        )
        self._pools = cluster.watch(MachinePool)
        self._sets.controller.watches(
            MachinePool, lambda _: self._sets.parents.objects, changes(lambda pool: pool.is_silent)
        )

    async def _machines(self, fleet: MachineSet, owned: list[Machine]) -> Outcome:
        spec = fleet.spec
        alive = [machine for machine in owned if not machine.deleting]
        # They count until their hook has passed, so a rollout makes no more than its surge.
        held = [m for m in owned if m.deleting and FLEET_FINALIZER in m.metadata.finalizers]
        state = Availability(alive, self._pools.objects, spec.min_ready_seconds, time.time())
        kept = self._worthiest_first(fleet, alive, state)[: spec.replicas]
        if not fleet.controller:  # else its deployment decides
            leaving = {each.uid: each for each in let_go(kept, spec, available=(), spare=0)}
            kept = [leaving.get(each.uid, each) for each in kept]
        new = [_new_machine(fleet) for _ in range(spec.replicas - len(kept))]
        barred = await eviction_awaits(self._cluster.kube, new[0]) if new else ""
        needs = [Need(MachinePool, Key("", new[0].pool))] if barred else []
        error = await validation_error_of(spec, self._cluster) or barred
        if error:
            new = []
        ready = _ready(fleet, [*alive, *held], state, error)
        status = FleetStatus(
            replicas=len(alive) + len(held),
            ready_replicas=len(state.ready),
            available_replicas=len(state.available),
            selector=str(spec.selector),
            observed_generation=fleet.metadata.generation,
            conditions=conditions.merged(fleet.status.conditions, [ready], timestamp()),
        )
        return Outcome([*kept, *new], status, again_in=state.changes_in, needs=needs)

    def _worthiest_first(
        self, fleet: MachineSet, machines: Sequence[Machine], state: Availability
    ) -> list[Machine]:
        """Those that are ready, then available, then alone in their zone, then the oldest."""
        oldest_first = sorted(machines, key=lambda each: each.metadata.creation_timestamp or "")
        topologies: Counter[str | None] = Counter()
        elders: dict[str, int] = {}  # by UID, how many in its zone are older
        if spread := fleet.spec.spread:
            for machine in oldest_first:
                zone = zone_of(self._pools.get(Key("", machine.pool)), spread)
                elders[machine.uid] = topologies[zone]
                topologies[zone] += 1

        def worth(machine: Machine) -> tuple[bool, bool, int]:
            uid = machine.uid
            return uid not in state.ready, uid not in state.available, elders.get(uid, 0)

        return sorted(oldest_first, key=worth)


def _ready(
    fleet: MachineSet, machines: Sequence[Machine], state: Availability, error: str
) -> TrackedCondition:
    if error:
        return conditions.tracked(fleet, READY, False, FleetReason.INVALID, error)
    if failure := next(filter(None, map(hook_failure, machines)), ""):
        return conditions.tracked(fleet, READY, False, FleetReason.HOOK_FAILED, failure)
    available = len(state.available)
    is_complete = available == len(machines) == fleet.spec.replicas
    message = f"{available} of {fleet.spec.replicas} Machines are available"
    ready = conditions.tracked(fleet, READY, is_complete, FleetReason.COUNTED, message)
    if not state.unheard_of:
        return ready
    message += f"; nobody knows of {len(state.unheard_of)}, whose host is silent"
    return replace(ready, status="Unknown", reason=FleetReason.POOL_OFFLINE, message=message)


def _new_machine(fleet: MachineSet) -> Machine:
    name = f"{fleet.name[:56].rstrip('.-')}-{random_letters()}"
    spec = fleet.spec.template.spec
    if fleet.spec.bootstrap:
        spec = replace(spec, ignition_ref=SecretKey(name=secret_name(name)))
    metadata = from_template(name, fleet.spec.template.metadata)
    if fleet.spec.before_removal:
        metadata = replace(metadata, finalizers=[FLEET_FINALIZER])
    return Machine(metadata=metadata, spec=spec)
