"""What a MachineMigration says to one of its hosts, and what that host says back. Pure."""

from iri.moves import Stage, Verdict
from iri.v1alpha1.extension_pb2 import Move
from poollet.api.migrations import MachineMigration, Side

# The other host acts on these, so they are never taken back.
_FINAL = (Stage.STAYED, Stage.GONE, Stage.ABSENT, Stage.KEPT, Stage.LOST)
_NOT_ON_THE_TARGET = (Stage.ABANDONED, Stage.ABSENT)
_ON_THE_SOURCE = (Stage.STAYING, Stage.STAYED)


def verdict_for(migration: MachineMigration, *, is_target: bool) -> Verdict | None:
    status = migration.status
    if status.target.stage == Stage.LOST:
        return Verdict.CANCELLED if is_target else Verdict.TARGET_LOST
    if status.target.stage == Stage.KEPT:
        return Verdict.HANDED_OVER
    if migration.has_moved:
        return Verdict.MOVED
    if status.target.stage in _NOT_ON_THE_TARGET or status.source.stage in _ON_THE_SOURCE:
        return Verdict.STAYED
    if migration.is_over or migration.deleting or status.cancelled:
        return Verdict.CANCELLED
    return None


def side_of(said: Side, move: Move, host: str) -> Side:
    """`said` is what this host has reported before."""
    if said.stage in _FINAL:
        return said
    has_arrived = said.stage == Stage.ARRIVED
    if has_arrived and move.stage != Stage.KEPT:
        return said
    return Side(
        stage=move.stage,
        certificate=said.certificate or move.certificate,
        host=said.host or (host if move.port else ""),
        port=said.port or move.port,
        bytes_done=max(said.bytes_done, move.bytes_done),
        bytes_total=max(said.bytes_total, move.bytes_total),
        succeeded=said.succeeded or move.has_succeeded,
        problem=said.problem or move.problem[:1000],
        is_targets_fault=said.is_targets_fault or move.is_targets_fault,
    )
