"""Undoes a resize that the Machine's host refuses."""

import time
from typing import Any

from poollet.api.compute import Machine
from poollet.api.operations.resizes import (
    RESIZE,
    RESIZE_REFUSED,
    Resize,
    refusal_of,
    resize_of,
    with_disk_sizes,
)
from poollet.api.reasons import MachineReason
from poollet.controller.framework.builder import has_annotation
from poollet.controller.framework.cluster import Cluster
from poollet.kube.errors import Denied

_FOR_A_NEW_CLASS = 5.0  # seconds; it may reach the host a moment after the Machine's change


class Resizes:
    """Ends each resize once the host has answered: it stays whole, or is taken back whole."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._lacks_class_since: dict[str, float] = {}  # by UID
        cluster.for_kind(Machine, "resize", self._reconcile, has_annotation(RESIZE))

    async def _reconcile(self, machine: Machine) -> float | None:
        since = self._lacks_class_since.pop(machine.uid, time.monotonic())
        if RESIZE not in machine.metadata.annotations:
            return None
        if machine.status.machine_id and not machine.is_current:
            return None
        resize = resize_of(machine)
        refusal = refusal_of(machine, resize) if machine.status.machine_id else None
        if not refusal:
            await self._end(machine, {}, None)
        elif (
            refusal.reason == MachineReason.CLASS_NOT_READY
            and time.monotonic() - since < _FOR_A_NEW_CLASS
        ):
            self._lacks_class_since[machine.uid] = since
            return 1
        else:
            await self._undo(machine, resize, refusal.message)
        return None

    async def _undo(self, machine: Machine, resize: Resize, why: str) -> None:
        """What someone else has changed since stays, and so does a disk that may have grown."""
        spec: dict[str, Any] = {}
        old, new = resize.machine_class or ("", "")
        if machine.spec.machine_class_ref.name == new:
            spec["machineClassRef"] = {"name": old}
        asked = {entry.name: entry.size_limit for entry in machine.spec.volumes}
        refused = {
            name: old
            for name, (old, new) in resize.disks.items()
            if asked.get(name) == new and f'volume "{name}"' in why
        }
        try:
            volumes = {"volumes": with_disk_sizes(machine, refused)} if refused else {}
            await self._end(machine, spec | volumes, why)
        except Denied:  # a quota lets no sizeLimit go down
            await self._end(machine, spec, f"{why}. It goes on asking for that size")

    async def _end(self, machine: Machine, spec: dict[str, Any], why: str | None) -> None:
        annotations = {RESIZE: None, RESIZE_REFUSED: why}
        await self._kube.patch(machine, {"metadata": {"annotations": annotations}, "spec": spec})
