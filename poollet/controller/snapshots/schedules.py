"""Makes and deletes the MachineSnapshots of each SnapshotSchedule, and says if it keeps up."""

import contextlib
import datetime
import hashlib

import prometheus_client as prometheus
from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.meta import Key, Ref, timestamp
from poollet.api.reasons import ScheduleReason
from poollet.api.snapshots import (
    SCHEDULE,
    VERIFIES,
    BackupSpec,
    BackupTarget,
    MachineSnapshot,
    SnapshotSchedule,
    SnapshotSpec,
)
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_namespace
from poollet.controller.snapshots import retention
from poollet.controller.snapshots.timetable import Timetable
from poollet.kube.client import named
from poollet.kube.errors import Conflict, Denied, Rejected
from poollet.kube.writes import write_status

BEHIND = prometheus.Gauge(
    "poollet_schedule_behind",
    "1 for a SnapshotSchedule that is not Ready.",
    ["namespace", "schedule"],
)

_LONGEST_BACKOFF = 60.0  # seconds; the clock may jump, and a quota may be raised


class Schedules:
    """The controller of SnapshotSchedules."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._in_namespace = cluster.index(Machine, by_namespace)
        self._made = cluster.index(MachineSnapshot, _series_of)
        self._schedules = cluster.watch(SnapshotSchedule)
        (
            cluster.for_keys("schedule", self._reconcile, group_of=lambda key: key.namespace)
            .watches(SnapshotSchedule, lambda schedule: [schedule.key])
            .watches(MachineSnapshot, lambda each: [key for key, _ in _series_of(each)])
        )

    async def _reconcile(self, key: Key) -> float | None:
        schedule = self._schedules.get(key)
        if not schedule or schedule.deleting:
            with contextlib.suppress(KeyError):
                BEHIND.remove(*key)
            return None
        try:
            timetable = _timetable_of(schedule)
        except ValueError as error:
            await self._report(schedule, ScheduleReason.INVALID, str(error))
            return None

        now = datetime.datetime.now(datetime.UTC)
        machines = self._machines_of(schedule)
        due = timetable.last_by(now)
        last = schedule.status.last_schedule_time
        served = datetime.datetime.fromisoformat(last) if last else schedule.made_at
        refusals = []
        if due > served:
            for machine in machines:
                if refusal := await self._make(schedule, machine, due):
                    refusals.append(refusal)
            if not refusals:
                status = replace(schedule.status, last_schedule_time=timestamp(due))
                schedule = await write_status(self._kube, schedule, status)

        for machine in machines:
            for old in retention.outdated(self._series(schedule, machine), schedule.spec.keep):
                await self._kube.delete(old)

        allowed = datetime.timedelta(seconds=schedule.spec.overdue_after_seconds)
        must_be_done = timetable.last_by(now - allowed)
        await self._judge(schedule, machines, must_be_done, refusals)
        next_times = timetable.next_after(now), timetable.next_after(now - allowed) + allowed
        return min(_LONGEST_BACKOFF, (min(next_times) - now).total_seconds())

    async def _make(
        self, schedule: SnapshotSchedule, machine: Machine, due: datetime.datetime
    ) -> str:
        """Gives why it can't. Its name follows from its time, so it is never made twice."""
        is_held_up = any(each.is_pending for each in self._series(schedule, machine))
        if is_held_up or machine.made_at > due or not machine.status.machine_id:
            return ""
        spec = schedule.spec
        backup = None
        if spec.target_ref:
            backup = BackupSpec(
                target_ref=spec.target_ref,
                series=schedule.name,
                keep=retention.backups_to_keep(self._series(schedule, machine), spec),
                verify=spec.verify,
            )
        key = machine.neighbour(_name_for(schedule, machine, due))
        snapshot = MachineSnapshot(
            metadata=named(key, annotations={SCHEDULE: schedule.name}),
            spec=SnapshotSpec(machine_ref=Ref(name=machine.name), backup=backup),
        )
        try:
            with contextlib.suppress(Conflict):
                await self._kube.create(snapshot)
        except (Denied, Rejected) as error:
            return f"{machine.name} gets no snapshot: {str(error).replace(key.name, '*')}"
        return ""

    async def _judge(
        self,
        schedule: SnapshotSchedule,
        machines: list[Machine],
        must_be_done: datetime.datetime,
        refusals: list[str],
    ) -> None:
        failures = list(refusals)
        overdue = []
        for machine in machines:
            series = self._series(schedule, machine)
            if failure := retention.failure_of(series):
                failures.append(failure)
            was_due = must_be_done > max(schedule.made_at, machine.made_at)
            if was_due and not retention.has_one_since(series, must_be_done):
                overdue.append(machine.name)

        if failures:
            await self._report(schedule, ScheduleReason.FAILED, "; ".join(failures[:5]))
        elif problem := await self._validate_target(schedule):
            await self._report(schedule, ScheduleReason.NO_TARGET, problem)
        elif overdue:
            message = f"nothing is done for {timestamp(must_be_done)} of {', '.join(overdue[:20])}"
            await self._report(schedule, ScheduleReason.OVERDUE, message)
        else:
            await self._report(schedule, ScheduleReason.ON_TIME, f"Machines: {len(machines)}")

    async def _validate_target(self, schedule: SnapshotSchedule) -> str:
        """Its first backup may be a day away."""
        if not (ref := schedule.spec.target_ref):
            return ""
        target = await self._kube.get(BackupTarget, Key("", ref.name))
        if not target:
            return f"there is no BackupTarget {ref.name}"
        namespace = schedule.key.namespace
        return (
            "" if target.allows(namespace) else f"{target} does not list the namespace {namespace}"
        )

    async def _report(
        self, schedule: SnapshotSchedule, reason: ScheduleReason, message: str
    ) -> None:
        is_ready = reason is ScheduleReason.ON_TIME
        BEHIND.labels(*schedule.key).set(not is_ready)
        before = conditions.find(schedule.status.conditions, READY)
        ready = conditions.tracked(schedule, READY, is_ready, reason, message)
        merged = conditions.merged(schedule.status.conditions, [ready], timestamp())
        await write_status(self._kube, schedule, replace(schedule.status, conditions=merged))
        if not is_ready and (not before or before.reason != reason):
            self._events.record(schedule, reason, message, warning=True)

    def _machines_of(self, schedule: SnapshotSchedule) -> list[Machine]:
        selects = schedule.spec.selector.selects
        machines = sorted(self._in_namespace[schedule.key.namespace], key=lambda each: each.name)
        lasting = (e for e in machines if not (e.deleting or VERIFIES in e.metadata.annotations))
        return [each for each in lasting if selects(each.metadata.labels)]

    def _series(self, schedule: SnapshotSchedule, machine: Machine) -> list[MachineSnapshot]:
        made = self._made[schedule.key, machine.name]
        return [each for each in made if each.status.machine_uid in ("", machine.uid)]


def _series_of(snapshot: MachineSnapshot) -> list[tuple[Key, str]]:
    schedule = snapshot.metadata.annotations.get(SCHEDULE)
    if not schedule or snapshot.deleting:
        return []
    return [(snapshot.neighbour(schedule), snapshot.spec.machine_ref.name)]


def _timetable_of(schedule: SnapshotSchedule) -> Timetable:
    if not schedule.spec.selector.is_well_formed:
        raise ValueError("its selector has an empty list, or a key or value that no label can have")
    return Timetable(schedule.spec)


def _name_for(schedule: SnapshotSchedule, machine: Machine, due: datetime.datetime) -> str:
    stem = f"{machine.name}.{schedule.name}"
    if len(stem) > 200:
        stem = f"{stem[:180].rstrip('.-')}-{hashlib.sha256(stem.encode()).hexdigest()[:12]}"
    return f"{stem}-{due:%Y%m%d-%H%M%S}"
