"""Makes, lists and deletes SnapshotSchedules."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.meta import DNS_LABEL, Key, LabelSelector, metadata_of
from poollet.api.reasons import ScheduleReason
from poollet.api.snapshots import VERIFIES, ScheduleSpec, SnapshotSchedule
from poollet.base.errors import Fatal
from poollet.client.launching.plan import random_letters
from poollet.client.operations import cancelled_on_failure
from poollet.client.session import Session
from poollet.client.waiting import FOR_THE_CONTROLLER, Pending, follow
from poollet.kube.client import Scope, named
from poollet.kube.errors import Conflict

_LABEL_PREFIX = "schedule.poollet.dev/"  # and a schedule's name, on each Machine that was named


class Row(Struct, rename="camel"):
    """One schedule, as `poollet schedule list` shows it."""

    namespace: str
    name: str
    machines: list[str]
    cron: str
    time_zone: str
    keep: int
    target: str
    keep_backups: int
    verifies: bool
    last: str
    problem: str


async def create(session: Session, key: Key, spec: ScheduleSpec, names: Sequence[str]) -> None:
    """Without names, it is for all Machines of the namespace, also later ones."""
    if not DNS_LABEL.fullmatch(key.name):
        raise Fatal(f"{key.name[:80]!r} can't name a schedule: use up to 63 of a-z, 0-9 and -")
    machines = [await session.machine(f"{key.namespace}/{name}") for name in names]
    # Its value is new, so that the Machines of an earlier namesake are not among them.
    label = {_LABEL_PREFIX + key.name: random_letters()}
    spec = replace(spec, selector=LabelSelector(match_labels=label if names else {}))
    try:
        made = await session.kube.create(SnapshotSchedule(metadata=named(key), spec=spec))
    except Conflict:
        raise Fatal(f"there is a schedule {key} already: choose another name") from None

    async def check(now: SnapshotSchedule) -> Pending | None:
        ready = conditions.find(now.status.conditions, READY)
        if ready and ready.reason in (ScheduleReason.INVALID, ScheduleReason.NO_TARGET):
            raise Fatal(ready.message)
        return None if ready else Pending("waiting for the controller")

    async with cancelled_on_failure(session, made):
        for machine in machines:
            await session.edit(machine, {"metadata": {"labels": label}})
        await follow(session, made, check, FOR_THE_CONTROLLER)


async def find(session: Session, key: Key) -> SnapshotSchedule:
    if found := await session.kube.get(SnapshotSchedule, key):
        return found
    raise Fatal(f"there is no SnapshotSchedule {key}")


async def rows_in(session: Session, namespace: str) -> list[Row]:
    """Without a namespace, those of all."""
    schedules, _ = await session.kube.list(SnapshotSchedule, Scope(namespace))
    machines = (
        await session.kube.glance(metadata_of(Machine), Scope(namespace)) if schedules else []
    )

    machines = [each for each in machines if VERIFIES not in each.metadata.annotations]

    def row(schedule: SnapshotSchedule) -> Row:
        spec = schedule.spec
        near = (each for each in machines if each.key.namespace == schedule.key.namespace)
        ready = conditions.find(schedule.status.conditions, READY)
        return Row(
            *schedule.key,
            machines=[each.name for each in near if spec.selector.selects(each.metadata.labels)],
            cron=spec.cron,
            time_zone=spec.time_zone,
            keep=spec.keep,
            target=spec.target_ref.name if spec.target_ref else "",
            keep_backups=spec.keep_backups,
            verifies=spec.verify is not None,
            last=schedule.status.last_schedule_time or "",
            problem=ready.message if ready and ready.status != "True" else "",
        )

    return list(map(row, schedules))
