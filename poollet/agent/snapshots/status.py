"""A MachineSnapshot's status, from what the runtime tells. Pure."""

from typing import Any

import msgspec
from msgspec.structs import replace

from iri.snapshots import SnapshotStage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.machine.desired.restarts import as_request
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.conditions import Condition, condition
from poollet.api.meta import timestamp
from poollet.api.reasons import SnapshotReason
from poollet.api.snapshots import BACKED_UP, SnapshotStatus, State
from poollet.kube.bundle import own_annotations
from poollet.kube.client import named


class Description(msgspec.Struct):
    """What a host keeps of a snapshot's object. Field names are the stored format."""

    machine: dict[str, Any] = {}
    schedule: str = ""


def description_in(reported: extension.Snapshot) -> Description:
    return msgspec.json.decode(reported.description or "{}", type=Description)


def record_of(machine: Machine) -> dict[str, Any]:
    labels = machine.metadata.labels
    metadata = named(machine.key, labels=labels, annotations=own_annotations(machine))
    return dict(msgspec.to_builtins(Machine(metadata=metadata, spec=machine.spec)))


def as_reported(status: SnapshotStatus, reported: extension.Snapshot) -> SnapshotStatus:
    if reported.stage == SnapshotStage.FAILED:
        return status.in_state(State.FAILED, SnapshotReason.NOT_TAKEN, reported.message)
    if reported.stage == SnapshotStage.UNWANTED:  # and its object is from a backup of etcd
        return status.in_state(State.LOST, SnapshotReason.LOST, "it was deleted")
    if reported.stage != SnapshotStage.READY:
        return status.in_state(State.PENDING, SnapshotReason.WAITING, "it is being taken")
    return replace(
        status.in_state(State.READY, SnapshotReason.TAKEN, reported.message),
        taken_at=as_request(reported.taken_at),
        consistency=reported.consistency,
        disks=dict(reported.disk_sizes),
        expires_at=as_request(reported.expires_at) if reported.expires_at else None,
    )


def with_upload(status: SnapshotStatus, upload: extension.Upload) -> SnapshotStatus:
    return replace(
        status, conditions=conditions.merged(status.conditions, [_backed_up(upload)], timestamp())
    )


def _backed_up(upload: extension.Upload) -> Condition:
    if upload.is_done:
        return condition(BACKED_UP, True, SnapshotReason.UPLOADED)
    if upload.problem:
        return condition(BACKED_UP, False, SnapshotReason.UPLOAD_FAILED, upload.problem)
    tenths = upload.bytes_done * 10 // upload.bytes_total if upload.bytes_total else 0
    return condition(BACKED_UP, False, SnapshotReason.UPLOADING, f"backing up: {tenths * 10}%")
