"""What a MachineMigration says to one of its hosts, and what that host says back. Pure."""

from iri.migrations import Outcome, Stage
from iri.v1alpha1.extension_pb2 import Migration
from poollet.api.operations.migrations import MachineMigration, Side

# The other host acts on these, so they are never taken back.
_FINAL = (Stage.STAYED, Stage.GONE, Stage.ABSENT, Stage.KEPT, Stage.LOST)
_NOT_ON_THE_TARGET = (Stage.ABANDONED, Stage.ABSENT)
_ON_THE_SOURCE = (Stage.STAYING, Stage.STAYED)


def outcome_for(migration: MachineMigration, *, is_target: bool) -> Outcome | None:
    status = migration.status
    if status.target.stage == Stage.LOST:
        return Outcome.CANCELLED if is_target else Outcome.TARGET_LOST
    if status.target.stage == Stage.KEPT:
        return Outcome.HANDED_OVER
    if migration.has_moved:
        return Outcome.MOVED
    if status.target.stage in _NOT_ON_THE_TARGET or status.source.stage in _ON_THE_SOURCE:
        return Outcome.STAYED
    if migration.is_over or migration.deleting or status.cancelled:
        return Outcome.CANCELLED
    return None


def side_of(reported: Side, local: Migration, host: str) -> Side:
    """`reported` is what this host has reported before."""
    if reported.stage in _FINAL:
        return reported
    has_arrived = reported.stage == Stage.ARRIVED
    if has_arrived and local.stage != Stage.KEPT:
        return reported
    return Side(
        stage=local.stage,
        certificate=reported.certificate or local.certificate,
        host=reported.host or (host if local.port else ""),
        port=reported.port or local.port,
        bytes_done=max(reported.bytes_done, local.bytes_done),
        bytes_total=max(reported.bytes_total, local.bytes_total),
        succeeded=reported.succeeded or local.has_succeeded,
        problem=reported.problem or local.problem[:1000],
        is_targets_fault=reported.is_targets_fault or local.is_targets_fault,
    )
