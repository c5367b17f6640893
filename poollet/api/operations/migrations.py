"""poollet.dev: moving a Machine to another pool."""

from typing import Annotated

from msgspec import field

from iri.migrations import Stage
from poollet.api.meta import Key, Name, Part, Ref, one_of, schema
from poollet.api.operations.operation import Operation, OperationStatus, fixed_spec, names

SOURCE_FIELD = "status.sourcePool"
TARGET_FIELD = "status.targetPool"
NOT_UNDER_IRONCORE = "IronCore's API server lets a Machine's pool be set only once"


class MigrationSpec(Part):
    """The Machine, and where and how it is to move."""

    machine_ref: Ref
    """The Machine that is to move, in the same namespace."""
    machine_pool_ref: Ref | None = None
    """The pool to move it to. Without one, the scheduler chooses."""
    from_pool: Name = ""
    """If it is given, a Machine that is in another pool when its turn comes does not move."""
    avoided_pools: Annotated[list[Name], schema(maxItems=1000)] = []
    """Pools that the scheduler is not to choose."""
    cold: bool = False
    """Shuts the guest down, and starts it on the target. One that is off always moves cold."""
    dry_run: bool = False
    """Makes all checks on both hosts, and moves nothing."""


_SPEC_RULES = fixed_spec(names("machineRef"), names("machinePoolRef"))


class Side(Part):
    """What one of the two hosts reports."""

    stage: str = ""
    """How far this host is. [The manual](../explanation/operations.md) lists the stages."""
    certificate: str = ""
    """By which the other host knows this one. Its key exists only in memory."""
    host: str = ""
    """The address at which the target listens."""
    port: int = 0
    """Its port."""
    bytes_done: int = 0
    """How much the source has copied."""
    bytes_total: int = 0
    """How much it has to copy in all, as far as it knows."""
    succeeded: bool = False
    """Whether this host's part went through."""
    problem: str = ""
    """Why it failed on this host."""
    is_targets_fault: bool = False
    """Whether another target might have taken the Machine."""


_PHASES = ("Pending", "Preparing", "Copying", "Finishing", "Succeeded", "Failed")


class MigrationStatus(OperationStatus):
    """How far a migration is, with both hosts' reports."""

    phase: Annotated[str, one_of(*_PHASES)] = ""
    """After `Failed`, the Machine is where it was. `Finishing` means that the guest has moved."""
    machine_uid: str = field(default="", name="machineUID")
    """The UID of the Machine."""
    machine_id: str = field(default="", name="machineID")
    """The ID of its VM, which it keeps."""
    source_pool: str = ""
    """The pool that it leaves."""
    target_pool: str = ""
    """The pool that it goes to."""
    cancelled: str = ""
    """Why the hosts are to stop, if they still can."""
    handed_over: bool = False
    """Whether the Machine and its claims are the target's now."""
    source: Side = Side()
    """What the source's agent reports."""
    target: Side = Side()
    """What the target's agent reports."""


class MachineMigration(Operation, kw_only=True):
    """Moves a Machine to another pool, once. Deleting it cancels that."""

    PLURAL = "machinemigrations"

    spec: Annotated[MigrationSpec, _SPEC_RULES]
    """What is to move, and how."""
    status: MigrationStatus = MigrationStatus()
    """How it goes."""

    @property
    def is_under_way(self) -> bool:
        return bool(self.status.source_pool) and not self.is_over

    @property
    def has_moved(self) -> bool:
        """Whether either host has said that the target has the guest."""
        target = self.status.target.stage
        has_left = self.status.source.stage == Stage.LEFT and target != Stage.LOST
        return has_left or target in (Stage.ARRIVED, Stage.KEPT)

    @property
    def machine_key(self) -> Key:
        return self.neighbour(self.spec.machine_ref.name)
