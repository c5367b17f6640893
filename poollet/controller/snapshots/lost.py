"""Makes objects again for the snapshots that a Machine's host says it has."""

import contextlib

import msgspec

from iri.snapshots import MOST_SNAPSHOTS
from poollet.api.compute import Machine
from poollet.api.meta import Ref
from poollet.api.snapshots import (
    LOST_SNAPSHOTS,
    SCHEDULE,
    SNAPSHOT_ID,
    LostSnapshot,
    MachineSnapshot,
    SnapshotSpec,
)
from poollet.base.errors import Waiting
from poollet.controller.framework.builder import has_annotation
from poollet.controller.framework.cluster import Cluster
from poollet.kube.client import named


class LostSnapshots:
    """The controller that compares hosts' reports with the MachineSnapshots."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        cluster.for_kind(Machine, "lost-snapshot", self._reconcile, has_annotation(LOST_SNAPSHOTS))

    async def _reconcile(self, machine: Machine) -> None:
        if machine.deleting or LOST_SNAPSHOTS not in machine.metadata.annotations:
            return
        text = machine.metadata.annotations[LOST_SNAPSHOTS]
        with contextlib.suppress(msgspec.DecodeError):
            for lost in msgspec.json.decode(text, type=list[LostSnapshot])[:MOST_SNAPSHOTS]:
                await self._make(machine, lost)
        await self._kube.patch(machine, {"metadata": {"annotations": {LOST_SNAPSHOTS: None}}})

    async def _make(self, machine: Machine, lost: LostSnapshot) -> None:
        """Under its old name, unless another snapshot has taken that."""
        annotations = {SNAPSHOT_ID: lost.id} | ({SCHEDULE: lost.schedule} if lost.schedule else {})
        for name in (lost.name, f"{lost.name[:240].rstrip('.-')}-{lost.id[:8]}"):
            key = machine.neighbour(name)
            present = await self._kube.get(MachineSnapshot, key)
            if not present:
                spec = SnapshotSpec(machine_ref=Ref(name=machine.name))
                metadata = named(key, annotations=annotations)
                await self._kube.create(MachineSnapshot(metadata=metadata, spec=spec))
                return
            if present.id == lost.id:
                if present.status.machine_uid not in ("", machine.uid):
                    raise Waiting(f"{present} has yet to go with the Machine that was deleted")
                return
