"""poollet.dev: snapshots of Machines, their schedules, and where their backups go."""

import datetime
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any, Self

import msgspec
from msgspec import field
from msgspec.structs import replace

from iri.keys import READY
from iri.snapshots import Consistency
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.conditions import Condition, TrackedCondition
from poollet.api.fleets import API_VERSION
from poollet.api.meta import (
    EntryName,
    Key,
    LabelSelector,
    Name,
    Object,
    Part,
    Ref,
    Time,
    one_of,
    rule,
    schema,
    timestamp,
)
from poollet.api.networks.dns import SecretRef
from poollet.api.operations.operation import fixed_spec, names
from poollet.api.reasons import SnapshotReason

SNAPSHOT_POOL_FIELD = "status.pool"
SCHEDULE = "poollet.dev/schedule"  # an annotation of a snapshot: the schedule that made it
TEMPORARY = "poollet.dev/temporary"  # of what a command has made for itself, and that expires
SNAPSHOT_ID = "poollet.dev/snapshot-id"  # of an object that was made again: its ID on the host
LOST_SNAPSHOTS = "poollet.dev/lost-snapshots"  # of a Machine: those that have no object, as JSON
BACKUP_DELETED = "poollet.dev/backup-deleted"  # of a snapshot, which stays
VERIFIES = "poollet.dev/verifies"  # of a throw-away Machine and its Volumes: the snapshot
BOOT_LOG = "poollet.dev/boot-log"  # of that Machine: while empty, it asks for the end of its log
# Conditions of a snapshot.
BACKED_UP = "BackedUp"
BOOTED = "Booted"
# What a pool serves for each target and namespace.
BACKUPS_PATH = "/apis/poollet.dev/namespaces/{namespace}/backuptargets/{target}/backups"

_Count = Annotated[int, schema(minimum=0, maximum=10_000)]


class State(StrEnum):
    """The state of a MachineSnapshot."""

    PENDING = "Pending"
    READY = "Ready"
    FAILED = "Failed"
    LOST = "Lost"
    DELETING = "Deleting"
    DELETED = "Deleted"


class Verify(Part):
    """Proves a backup: a throw-away Machine without NICs gets it, and must pass a probe."""

    serial_text: Annotated[str, schema(maxLength=256)] = ""
    """What the guest must write to its serial port. Without it, the `serial` or `guestAgent` probe
    of the Machine's profile counts, and else `login:`.
    """
    timeout_seconds: Annotated[int, schema(default=600, minimum=1, maximum=86400)] = 600
    """How long the guest may take, once it has its disks."""


class BackupSpec(Part):
    """Where a snapshot is copied to, and how many such backups are kept."""

    target_ref: Ref
    """The BackupTarget that the snapshot is copied to."""
    series: Name = ""
    """A name for the Machine's backups among which `keep` counts."""
    keep: _Count = 0
    """Once this one is done, only that many backups of the series stay. With 0, all do."""
    verify: Verify | None = None
    """Then boots it, unless its series has a newer one to boot by then."""


class SnapshotSpec(Part):
    """The Machine to take a snapshot of, and whether to back that up."""

    machine_ref: Ref
    """The Machine, in the same namespace."""
    backup: BackupSpec | None = None
    """Also copies it off the host. That copy outlives the snapshot and its Machine."""


_SPEC_RULES = fixed_spec(names("machineRef"))


class SnapshotStatus(Part):
    """Where a snapshot is, and what it holds."""

    state: Annotated[str, one_of(*map(str, State))] = ""
    """Only one that is `Ready` can be restored, cloned or exported."""
    conditions: list[Condition] = []
    """`Ready`, with a backup also `BackedUp`, and with `verify` also `Booted`."""
    boot_log: str = ""
    """The end of the serial log of the Machine that has tried its backup."""
    pool: str = ""
    """The pool that has it. It moves with its Machine."""
    machine_uid: str = field(default="", name="machineUID")
    """The UID of the Machine."""
    taken_at: Time | None = None
    """The instant that it holds."""
    consistency: Annotated[str, one_of(*map(str, Consistency))] = ""
    """`Frozen`: the guest's agent had frozen its file systems. `Crash`: as after a power cut.
    `Off`: the guest was not running.
    """
    disks: dict[str, int] = {}
    """The size in bytes of each volume that it holds."""
    machine: dict[str, Any] = {}
    """The Machine's labels, annotations and spec at that time."""
    expires_at: Time | None = None
    """When it is deleted, if it keeps the state from before a restore."""

    def in_state(self, state: State, reason: SnapshotReason, message: str) -> Self:
        ready = conditions.condition(READY, state is State.READY, reason, message)
        merged = conditions.merged(self.conditions, [ready], timestamp())
        return replace(self, state=state, conditions=merged)


class MachineSnapshot(Object, kw_only=True):
    """All disks of a Machine at one instant. It is deleted with its Machine."""

    API_VERSION = API_VERSION
    PLURAL = "machinesnapshots"

    spec: Annotated[SnapshotSpec, _SPEC_RULES]
    """What it is taken of."""
    status: SnapshotStatus = SnapshotStatus()
    """What it holds."""

    @property
    def id(self) -> str:
        """What its host knows it by: the UID of its first object."""
        return self.metadata.annotations.get(SNAPSHOT_ID, self.uid)

    @property
    def machine_key(self) -> Key:
        return self.neighbour(self.spec.machine_ref.name)

    @property
    def machine_then(self) -> Machine:
        return msgspec.convert(self.status.machine, Machine)

    @property
    def is_ready(self) -> bool:
        return self.status.state == State.READY and not self.deleting

    @property
    def is_pending(self) -> bool:
        return self.status.state in ("", State.PENDING)

    @property
    def outlives_its_kind(self) -> bool:
        """Whether its host has seen that its CRD is being deleted, and keeps its data."""
        ready = conditions.find(self.status.conditions, READY)
        return ready is not None and ready.reason == SnapshotReason.KIND_DELETED

    @property
    def is_backed_up(self) -> bool:
        return conditions.is_true(self.status.conditions, BACKED_UP)

    @property
    def has_backup(self) -> bool:
        return self.is_backed_up and BACKUP_DELETED not in self.metadata.annotations

    @property
    def backup_problem(self) -> str:
        reported = conditions.find(self.status.conditions, BACKED_UP)
        return (
            reported.message if reported and reported.reason == SnapshotReason.UPLOAD_FAILED else ""
        )

    @property
    def verify(self) -> Verify | None:
        return self.spec.backup.verify if self.spec.backup else None

    @property
    def boot(self) -> Condition | None:
        return conditions.find(self.status.conditions, BOOTED)

    @property
    def is_booting(self) -> bool:
        return self.boot is not None and self.boot.reason == SnapshotReason.BOOTING

    @property
    def has_booted(self) -> bool:
        return self.has_backup and conditions.is_true(self.status.conditions, BOOTED)

    @property
    def boot_problem(self) -> str:
        boot = self.boot
        return boot.message if boot and boot.reason == SnapshotReason.BOOT_FAILED else ""

    @property
    def is_done(self) -> bool:
        return self.is_ready and (self.is_backed_up or not self.spec.backup)


def booted_backup_of(snapshots: Iterable[MachineSnapshot]) -> str:
    """When the newest that is known to boot was taken."""
    return max((each.status.taken_at or "" for each in snapshots if each.has_booted), default="")


def boot_problem_of(snapshots: Iterable[MachineSnapshot]) -> str:
    """That of the newest that was tried."""
    tried = (each for each in snapshots if each.boot and not each.is_booting)
    newest = max(tried, key=lambda each: each.made_at, default=None)
    return newest.boot_problem if newest else ""


class LostSnapshot(Part):
    """One that a host has, and that has no object."""

    id: str
    name: str
    schedule: str = ""


class ScheduleSpec(Part):
    """Which Machines get snapshots, when, and how many are kept."""

    selector: LabelSelector
    """Selects Machines in the same namespace. `{}` selects all."""
    cron: Annotated[str, schema(minLength=1, maxLength=200)]
    """When, such as `0 3 * * *` or `@daily`. A time that was missed is made up for once."""
    keep: Annotated[int, schema(minimum=1, maximum=40)]
    """How many of each Machine's snapshots stay on its host."""
    time_zone: Annotated[str, schema(default="UTC", maxLength=64)] = "UTC"
    """The zone of `cron`, such as `Europe/Berlin`."""
    target_ref: Ref | None = None
    """A BackupTarget that each snapshot is copied to."""
    keep_backups: _Count = 0
    """How many of each Machine's backups stay in that target. With 0, all do."""
    verify: Verify | None = None
    """Boots each backup. `{}` takes the defaults."""
    overdue_after_seconds: Annotated[int, schema(default=14400, minimum=1, maximum=1 << 30)] = 14400
    """How long after its time a snapshot, with its backup, must be done."""


_NEEDS_TARGET = rule(
    "has(self.targetRef) || self.?keepBackups.orValue(0) == 0 && !has(self.verify)",
    "keepBackups needs a targetRef, and so does verify",
)


class ScheduleStatus(Part):
    """Whether a schedule keeps up."""

    conditions: list[TrackedCondition] = []
    """`Ready`, which is False while a snapshot or a backup has failed, is overdue or can't boot."""
    last_schedule_time: Time | None = None
    """The last time for which snapshots were made."""


class SnapshotSchedule(Object, kw_only=True):
    """Takes snapshots and backups at set times, and deletes old ones. They outlive it."""

    API_VERSION = API_VERSION
    PLURAL = "snapshotschedules"

    spec: Annotated[ScheduleSpec, _NEEDS_TARGET]
    """Of what, when, and how many."""
    status: ScheduleStatus = ScheduleStatus()
    """Whether it keeps up."""


_REPOSITORY_RULES = schema(
    maxLength=1024,
    x_validations=[
        {
            "rule": "self.matches('^(/|(s3|sftp|rest|azure|b2|swift):)')",
            "message": "must start with /, s3:, sftp:, rest:, azure:, b2: or swift:",
        },
        {
            "rule": "!self.matches('://[^/]*:[^/]*@')",
            "message": "must hold no password: put that in the Secret",
        },
    ],
)


class TargetSpec(Part):
    """A restic repository, its keys, and who may use it."""

    repository: Annotated[str, _REPOSITORY_RULES]
    """As restic names it, such as `s3:https://s3.example.org/backups`, or a host's folder."""
    secret_ref: SecretRef
    """The Secret with `RESTIC_PASSWORD`, and keys such as `AWS_ACCESS_KEY_ID`."""
    namespaces: list[Annotated[str, schema(maxLength=63)]]
    """The namespaces that may use it. `*` stands for all. Each sees only its own backups."""
    control_plane: bool = False
    """Whether a standalone host also copies its control plane's backups there."""


class TargetStatus(Part):
    """The repository that a target is known by."""

    repository: str = ""
    """The address that `repositoryID` holds for."""
    repository_id: str = field(default="", name="repositoryID")
    """The ID of its repository. A host refuses any other at that address."""
    initializing: Annotated[str, schema(pattern=r"^([^@]+@[-0-9]{10}T[:.0-9]{8,15}Z)?$")] = ""
    """POOL@TIME, while that pool makes the repository."""
    control_plane_backup: str = ""
    """The control plane's newest backup that was read back from there."""

    def has_control_plane_backup(self, name: str, now: datetime.datetime) -> bool:
        """Or another member's that is newer. The names sort by time."""
        latest_credible = f"poollet-{now + datetime.timedelta(hours=1):%Y%m%dT%H%M%S}"
        there = self.control_plane_backup
        return name == there or name < there < latest_credible


class BackupTarget(Object, kw_only=True):
    """A restic repository. One that exists is adopted; else the first backup makes it."""

    API_VERSION = API_VERSION
    PLURAL = "backuptargets"
    NAMESPACED = False

    spec: TargetSpec
    """Where it is, and who may use it."""
    status: TargetStatus = TargetStatus()
    """Which repository it is."""

    @property
    def repository_id(self) -> str:
        """Empty until a host has reached its present address."""
        return self.status.repository_id if self.status.repository == self.spec.repository else ""

    def allows(self, namespace: str) -> bool:
        return bool({namespace, "*"} & set(self.spec.namespaces))

    @property
    def secret_key(self) -> Key:
        return Key(self.spec.secret_ref.namespace, self.spec.secret_ref.name)


class Backup(Part):
    """A finished one, as a pool lists it."""

    id: str
    name: EntryName
    machine: str
    vm: str  # its ID, which a later Machine of the same name does not have
    taken_at: str
    consistency: str


class BackupList(Part):
    """A namespace's backups in a target, with the oldest first."""

    backups: list[Backup]
    gap: str = ""  # why it may lack some
