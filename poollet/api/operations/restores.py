"""poollet.dev: bringing a Machine back to a snapshot or a backup."""

from typing import Annotated, Any

from msgspec import field

from iri.snapshots import RestoreStage
from poollet.api.meta import Key, Name, Object, Part, Ref, Time, one_of, schema
from poollet.api.operations.operation import (
    FAILED,
    SUCCEEDED,
    Operation,
    OperationStatus,
    fixed_spec,
    names,
)

# An annotation of a new Machine: the MachineRestore that gives it its disks.
STARTS_FROM = "poollet.dev/starts-from"
SHARED_WITH = "poollet.dev/shared-with"  # of a snapshot: the UID of another namespace's restore
IMPORTED_FROM = "poollet.dev/imported-from"  # of a Machine: its source's UUID and MACs
RESTORE_FINALIZER = "poollet.dev/restore"
RESTORE_POOL_FIELD = "status.pool"
PREPARING = "Preparing"
FETCHING = "Fetching"
RESTORING = "Restoring"


class BackupRef(Part):
    """One backup in a target."""

    target_ref: Ref
    """The BackupTarget that has it."""
    id: Annotated[str, schema(pattern="^[-0-9a-f]{36}$")]
    """Its ID, from `poollet snapshot list --from TARGET`."""


class RestoreSpec(Part):
    """The Machine, and the state that it is to get."""

    machine_ref: Ref
    """The Machine, in the same namespace."""
    snapshot_ref: Ref | None = None
    """A MachineSnapshot of it. For a new Machine, one of any other in its pool."""
    snapshot_namespace: Name = ""
    """For a new Machine, that snapshot's if it is another. The snapshot must agree, by this
    restore's UID in its annotation `poollet.dev/shared-with`.
    """
    backup: BackupRef | None = None
    """A backup, in the place of a snapshot."""
    import_id: Annotated[str, schema(pattern="^([-0-9a-f]{36})?$")] = field(
        default="", name="importID"
    )
    """For a new Machine, what `poollet import` has put on its host, in the place of a snapshot."""
    new_machine: bool = False
    """The Machine is a new one, whose annotation `poollet.dev/starts-from` names this restore.
    It must come within a minute, and is deleted again if the restore fails or is cancelled.
    """
    recover: bool = False
    """The Machine's host is fenced. It gets another pool, and its local disks from the backup.
    Its Volumes stay as they are.
    """
    keep_tpm: bool = False
    """Gives a clone its source's TPM, with all that is sealed in it, and not a new one."""


_SPEC_RULES = fixed_spec(
    names("machineRef"),
    names("snapshotRef"),
    (
        "[has(self.snapshotRef), has(self.backup), has(self.importID)].exists_one(given, given)",
        "needs one of snapshotRef and backup, not both",
    ),
    (
        "self.?newMachine.orValue(false) || !has(self.importID) && !has(self.snapshotNamespace)",
        "importID and snapshotNamespace are only for a new Machine",
    ),
    (
        "!self.?recover.orValue(false) || has(self.backup) && !self.?newMachine.orValue(false)",
        "recover needs a backup, and a Machine that exists",
    ),
)


class HostSide(Part):
    """What the Machine's host reports of a restore."""

    stage: Annotated[str, one_of(*map(str, RestoreStage))] = ""
    """How far the host is."""
    problem: str = ""
    """Why it has failed there."""
    snapshot_id: str = field(default="", name="snapshotID")
    """What the host knows the snapshot or the backup by."""
    revived_vm: str = field(default="", name="revivedVM")
    """The ID that a new Machine takes over from its backup."""
    machine_class: Name = ""
    """The class that the Machine had then."""
    volumes: list[dict[str, Any]] = []
    """The entries of the volumes that it had then, and has lost since."""
    bytes_done: int = 0
    """How much the host has fetched."""
    bytes_total: int = 0
    """How much it has to fetch in all."""


class RestoreStatus(OperationStatus):
    """How far a restore is, and what a failure must undo."""

    phase: Annotated[str, one_of("Pending", PREPARING, FETCHING, RESTORING, SUCCEEDED, FAILED)] = ""
    """`Restoring` is the point of no return. After `Failed`, the Machine is as it was."""
    machine_uid: str = field(default="", name="machineUID")
    """The UID of the Machine."""
    pool: str = ""
    """The pool that does the work."""
    cancelled: str = ""
    """Why the host is to stop."""
    added_volumes: list[str] = []
    """The volumes that were given back to the Machine. A failure takes them away again."""
    previous_class: Name = ""
    """The class that a failure gives back to the Machine."""
    host: HostSide = HostSide()
    """What the pool's agent reports."""
    last_update_time: Time | None = None
    """When the controller last worked on it. One that was left for long is cancelled."""


class MachineRestore(Operation, kw_only=True):
    """Brings a Machine back to a snapshot or a backup, once. Deleting it cancels that."""

    PLURAL = "machinerestores"

    spec: Annotated[RestoreSpec, _SPEC_RULES]
    """What is restored, and to which state."""
    status: RestoreStatus = RestoreStatus()
    """How it goes."""

    @property
    def machine_key(self) -> Key:
        return self.neighbour(self.spec.machine_ref.name)

    @property
    def snapshot_key(self) -> Key:
        """It has no name unless the source is a snapshot."""
        name = self.spec.snapshot_ref.name if self.spec.snapshot_ref else ""
        return Key(self.spec.snapshot_namespace or self.key.namespace, name)

    def may_read(self, snapshot: Object) -> bool:
        is_shared = snapshot.metadata.annotations.get(SHARED_WITH) == self.uid
        return is_shared or snapshot.key.namespace == self.key.namespace

    @property
    def undo_key(self) -> Key:
        """Of the snapshot that keeps the state from before it."""
        machine = self.spec.machine_ref.name[:200].rstrip(".-")
        return self.neighbour(f"{machine}.before-restore-{self.uid[:6]}")
