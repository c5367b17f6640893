"""A MachineSet's Machines."""

import datetime
import functools
import random
import time

from msgspec.structs import replace

from iri.keys import GUEST_READY, READY
from poollet.api import conditions
from poollet.api.compute import UNKNOWN, Machine, MachinePool, SecretKey
from poollet.api.fleets import FleetSpec, FleetStatus, MachineSet
from poollet.api.meta import Key, Need, timestamp
from poollet.api.reasons import FleetReason
from poollet.controller.apply import Outcome, Parents, from_template
from poollet.controller.cluster import Cluster
from poollet.controller.fleets.bootstrap import Bootstraps, flaw_in, secret_name
from poollet.controller.pools.eviction import evicting
from poollet.controller.pools.silence import is_unknown
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, Informer

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # they spell no words


def machine_sets(cluster: Cluster) -> None:
    def pool_changed(change: Change[MachinePool]) -> None:
        was_unknown = change.before is not None and is_unknown(change.before)
        if was_unknown != is_unknown(change.subject):
            for key in sets.parents.objects:
                sets.wake(key)

    pools = cluster.watch(MachinePool, pool_changed)
    sets = Parents(
        cluster,
        "set",
        MachineSet,
        {Machine: Scope()},
        functools.partial(_machines, cluster.kube, pools),
        selector=lambda s: s.spec.selector,
    )
    Bootstraps(cluster, sets.parents)


async def _machines(
    kube: Kube, pools: Informer[MachinePool], fleet: MachineSet, owned: list[Machine]
) -> Outcome:
    def is_unheard_of(machine: Machine) -> bool:
        """Under IronCore, only its pool tells."""
        pool = pools.get(Key("", machine.pool))
        return machine.status.state == UNKNOWN or (pool is not None and is_unknown(pool))

    spec = fleet.spec
    now = time.time()
    alive = [machine for machine in owned if not machine.deleting]
    heard_of = [machine for machine in alive if not is_unheard_of(machine)]
    since = {m.uid: _ready_since(m) for m in heard_of if m.is_ready}
    waits = {}  # by UID, the seconds until a ready Machine counts as available
    if spec.min_ready_seconds:
        for uid, then in since.items():
            # Times are cut to whole seconds, so it may have been up to one later.
            available_at = then + 1 + spec.min_ready_seconds
            if available_at > now:
                waits[uid] = available_at - now

    def worth(machine: Machine) -> tuple[bool, bool, str]:
        """Those that are ready come first, then those that are available, then the oldest."""
        made = machine.metadata.creation_timestamp or ""
        return machine.uid not in since, machine.uid in waits, made

    kept = sorted(alive, key=worth)[: spec.replicas]
    new = [_new_machine(fleet) for _ in range(spec.replicas - len(kept))]
    barred = await _eviction_awaits(kube, new[0]) if new else ""
    needs = [Need(MachinePool, Key("", new[0].pool))] if barred else []
    flaw = await flaw_of(spec) or barred
    if flaw:
        new = []
    available = len(since) - len(waits)
    ready = conditions.tracked(
        fleet,
        READY,
        not flaw and available == len(alive) == spec.replicas,
        FleetReason.INVALID if flaw else FleetReason.COUNTED,
        flaw or f"{available} of {spec.replicas} Machines are available",
    )
    unheard_of = len(alive) - len(heard_of)
    if unheard_of and not flaw:
        message = f"{ready.message}; nobody knows of {unheard_of}, whose host is silent"
        ready = replace(ready, status="Unknown", reason=FleetReason.POOL_OFFLINE, message=message)
    status = FleetStatus(
        replicas=len(alive),
        ready_replicas=len(since),
        available_replicas=available,
        selector=str(spec.selector),
        observed_generation=fleet.metadata.generation,
        conditions=conditions.merged(fleet.status.conditions, [ready], timestamp()),
    )
    return Outcome([*kept, *new], status, again_in=min(waits.values(), default=None), needs=needs)


async def flaw_of(spec: FleetSpec) -> str:
    if not spec.selector.is_well_formed:
        return "its selector has an empty list, or a key or value that no label can have"
    if not str(spec.selector) or not spec.selector.selects(spec.template.metadata.labels):
        return "its selector does not match its template's labels"
    return await flaw_in(spec.bootstrap) if spec.bootstrap else ""


async def _eviction_awaits(kube: Kube, machine: Machine) -> str:
    """A template may name a pool that would evict each Machine as fast as it is replaced."""
    pool = await kube.get(MachinePool, Key("", machine.pool))
    taint = evicting(pool, machine)
    return f"pool {machine.pool} has the NoExecute taint {taint.key}" if taint else ""


def _new_machine(fleet: MachineSet) -> Machine:
    name = f"{fleet.name[:56].rstrip('.-')}-{''.join(random.choices(_LETTERS, k=6))}"
    spec = fleet.spec.template.spec
    if fleet.spec.bootstrap:
        spec = replace(spec, ignition_ref=SecretKey(name=secret_name(name)))
    return Machine(metadata=from_template(name, fleet.spec.template.metadata), spec=spec)


def _ready_since(machine: Machine) -> float:
    said = machine.status.conditions
    ready = conditions.find(said, GUEST_READY) or conditions.find(said, READY)
    then = ready.last_transition_time if ready and ready.status == "True" else None
    return datetime.datetime.fromisoformat(
        then or machine.metadata.creation_timestamp or ""
    ).timestamp()
