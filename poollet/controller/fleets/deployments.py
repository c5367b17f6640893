"""A MachineDeployment's MachineSets."""

import datetime
from collections.abc import Sequence

from msgspec.structs import replace

from poollet.api.compute import Machine
from poollet.api.fleets import FleetSpec, MachineDeployment, MachineSet
from poollet.api.meta import Key, ObjectMeta
from poollet.api.operations.evictions import ASKS_TO_STOP
from poollet.controller.fleets.availability import is_serving, let_go
from poollet.controller.fleets.naming import TEMPLATE_HASH, template_hash
from poollet.controller.fleets.owners import Owners
from poollet.controller.fleets.progress import status_of
from poollet.controller.fleets.rollout import Tally, next_sizes
from poollet.controller.fleets.validation import validation_error_of
from poollet.controller.framework.builder import has_annotation
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.parents import Outcome, Parents
from poollet.kube.client import Scope

REVISION = "poollet.dev/revision"


class Deployments:
    """The controller of MachineDeployments."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._owners = cluster.shared(Owners)
        deployments = Parents(
            cluster,
            "deployment",
            MachineDeployment,
            {MachineSet: Scope()},
            self._sets,
            selector=lambda deployment: deployment.spec.selector,
        )
        deployments.controller.watches(Machine, self._fleet_of, has_annotation(ASKS_TO_STOP))

    async def _sets(self, deployment: MachineDeployment, owned: list[MachineSet]) -> Outcome:
        spec = deployment.spec
        wanted = _set_for(deployment)
        sets = sorted((each for each in owned if not each.deleting), key=_revision)
        current = next((each for each in sets if each.name == wanted.name), wanted)
        old = [each for each in sets if each is not current]
        error = await validation_error_of(spec, self._cluster)
        if error or spec.paused:
            # Nothing rolls, but it still scales, unless it stands between two templates.
            active = [each for each in sets if each.spec.replicas] or sets[-1:]
            children = [
                _sized(each, deployment, spec.replicas if active == [each] else each.spec.replicas)
                for each in sets
            ]
        else:
            size, sizes = next_sizes(spec, self._tally(current), list(map(self._tally, old)))
            empty = [each for each in old if _is_empty(each)]
            forgotten = empty[: max(0, len(empty) - spec.revision_history_limit)]
            children = [_as_newest(_sized(current, deployment, size), old)] + [
                _sized(each, deployment, n)
                for each, n in zip(old, sizes, strict=True)
                if each not in forgotten
            ]
        if all(each in sets for each in children):  # a rollout's step goes first
            await self._serve_drains(deployment, children)
        status, deadline = status_of(
            deployment, current, old, error, datetime.datetime.now(datetime.UTC)
        )
        return Outcome(children, status, again_in=deadline)

    async def _serve_drains(
        self, deployment: MachineDeployment, sets: Sequence[MachineSet]
    ) -> None:
        """Here, so that a rollout and a drain never count on the same Machine."""
        spec = deployment.spec
        machines = [machine for each in sets for machine in self._owners.machines_of(each)]
        reliable = sum(self._tally(each).reliable for each in sets)
        spare = reliable - (spec.replicas - spec.may_be_unavailable)
        serving = {each.uid for each in machines if is_serving(each)}
        for machine in let_go(machines, spec, serving, spare):
            patch = {"metadata": {"annotations": machine.metadata.annotations}}
            await self._cluster.kube.patch(machine, patch)

    def _tally(self, fleet: MachineSet) -> Tally:
        """A set's status lags behind an eviction that has just begun."""
        serving = sum(map(is_serving, self._owners.machines_of(fleet)))
        available = min(serving, fleet.status.available_replicas)
        return Tally(fleet.spec.replicas, fleet.status.replicas, available)

    def _fleet_of(self, machine: Machine) -> list[Key]:
        fleet = self._owners.outermost_of(machine)
        return [fleet.key] if fleet else []


def _set_for(deployment: MachineDeployment) -> MachineSet:
    spec = deployment.spec
    own = {TEMPLATE_HASH: template_hash(spec)}
    labels = spec.template.metadata.labels | own
    return MachineSet(
        metadata=ObjectMeta(
            name=f"{deployment.name[:242].rstrip('.-')}-{own[TEMPLATE_HASH]}", labels=labels
        ),
        spec=FleetSpec(
            selector=replace(spec.selector, match_labels=spec.selector.match_labels | own),
            template=replace(
                spec.template, metadata=replace(spec.template.metadata, labels=labels)
            ),
            bootstrap=spec.bootstrap,
            replicas=0,
        ),
    )


def _sized(fleet: MachineSet, deployment: MachineDeployment, size: int) -> MachineSet:
    spec = replace(
        fleet.spec,
        replicas=size,
        min_ready_seconds=deployment.spec.min_ready_seconds,
        before_removal=deployment.spec.before_removal,
        spread=deployment.spec.spread,
    )
    return replace(fleet, spec=spec)


def _as_newest(fleet: MachineSet, others: list[MachineSet]) -> MachineSet:
    revision = max(_revision(fleet), max(map(_revision, others), default=0) + 1)
    annotations = fleet.metadata.annotations | {REVISION: str(revision)}
    return replace(fleet, metadata=replace(fleet.metadata, annotations=annotations))


def _revision(fleet: MachineSet) -> int:
    text = fleet.metadata.annotations.get(REVISION, "")
    return int(text[:18]) if text.isdecimal() else 0


def _is_empty(fleet: MachineSet) -> bool:
    is_current = fleet.status.observed_generation == fleet.metadata.generation
    return is_current and not (fleet.spec.replicas or fleet.status.replicas)
