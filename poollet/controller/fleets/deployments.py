"""A MachineDeployment's MachineSets."""

import datetime
import hashlib

import msgspec
from msgspec.structs import replace

from poollet.api.fleets import FleetSpec, MachineDeployment, MachineSet
from poollet.api.meta import ObjectMeta
from poollet.controller.apply import Outcome, Parents
from poollet.controller.cluster import Cluster
from poollet.controller.fleets.progress import status_of
from poollet.controller.fleets.rollout import Tally, next_sizes
from poollet.controller.fleets.sets import flaw_of
from poollet.kube.client import Scope

TEMPLATE_HASH = "poollet.dev/template-hash"
REVISION = "poollet.dev/revision"


def machine_deployments(cluster: Cluster) -> None:
    kinds = {MachineSet: Scope()}
    Parents(
        cluster, "deployment", MachineDeployment, kinds, _sets, selector=lambda d: d.spec.selector
    )


async def _sets(deployment: MachineDeployment, owned: list[MachineSet]) -> Outcome:
    spec = deployment.spec
    wanted = _set_for(deployment)
    sets = sorted((each for each in owned if not each.deleting), key=_revision)
    current = next((each for each in sets if each.name == wanted.name), wanted)
    old = [each for each in sets if each is not current]
    flaw = await flaw_of(spec)
    if flaw or spec.paused:
        # Nothing rolls, but it still scales, unless it stands between two templates.
        active = [each for each in sets if each.spec.replicas] or sets[-1:]
        children = [_sized(s, deployment, spec.replicas) if active == [s] else s for s in sets]
    else:
        size, sizes = next_sizes(spec, _tally(current), list(map(_tally, old)))
        empty = [each for each in old if _is_empty(each)]
        forgotten = empty[: max(0, len(empty) - spec.revision_history_limit)]
        children = [_as_newest(_sized(current, deployment, size), old)] + [
            _sized(each, deployment, n)
            for each, n in zip(old, sizes, strict=True)
            if each not in forgotten
        ]
    status, deadline = status_of(
        deployment, current, old, flaw, datetime.datetime.now(datetime.UTC)
    )
    return Outcome(children, status, again_in=deadline)


def _set_for(deployment: MachineDeployment) -> MachineSet:
    """Its name must follow from the template alone in every release, or an upgrade would roll."""
    spec = deployment.spec
    content = msgspec.json.encode([spec.template, spec.bootstrap], order="sorted")
    own = {TEMPLATE_HASH: hashlib.sha256(content).hexdigest()[:10]}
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
    patience = deployment.spec.min_ready_seconds
    return replace(fleet, spec=replace(fleet.spec, replicas=size, min_ready_seconds=patience))


def _as_newest(fleet: MachineSet, others: list[MachineSet]) -> MachineSet:
    revision = max(_revision(fleet), max(map(_revision, others), default=0) + 1)
    annotations = fleet.metadata.annotations | {REVISION: str(revision)}
    return replace(fleet, metadata=replace(fleet.metadata, annotations=annotations))


def _revision(fleet: MachineSet) -> int:
    text = fleet.metadata.annotations.get(REVISION, "")
    return int(text[:18]) if text.isdecimal() else 0


def _tally(fleet: MachineSet) -> Tally:
    return Tally(fleet.spec.replicas, fleet.status.replicas, fleet.status.available_replicas)


def _is_empty(fleet: MachineSet) -> bool:
    return not any(_tally(fleet)) and fleet.status.observed_generation == fleet.metadata.generation
