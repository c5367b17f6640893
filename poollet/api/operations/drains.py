"""poollet.dev: emptying a pool."""

from enum import StrEnum
from typing import Annotated

from poollet.api.meta import Key, Part, Ref, Time, one_of, schema
from poollet.api.operations.operation import (
    FAILED,
    SUCCEEDED,
    Operation,
    OperationStatus,
    fixed_spec,
    names,
)


class DrainSpec(Part):
    """The pool, and what may be done with a Machine that can't move live."""

    machine_pool_ref: Ref
    """The pool. It is cordoned, and stays so afterwards."""
    cold: bool = False
    """Restarts on another host what can't move as it runs."""
    stop: bool = False
    """Powers off what can't move."""
    ignore_fleets: bool = False
    """Stops a fleet's guests without asking it, and without its hook."""
    timeout_seconds: Annotated[int, schema(default=600, minimum=1, maximum=1 << 30)] = 600
    """How long to wait for a fleet, for a guest to stop, or for Machines that come or go."""


class DrainStep(StrEnum):
    """What a drain does, or has done, with one Machine."""

    LIVE = "MovingLive"
    CHECKING = "Checking"  # whether it could move cold, before its fleet is asked
    COLD = "MovingCold"
    STOPPING = "Stopping"
    MOVED = "Moved"
    STOPPED = "Stopped"
    NOT_MOVED = "NotMoved"


class DrainedMachine(Part):
    """One Machine's part in a drain."""

    machine: str
    """As NAMESPACE/NAME."""
    uid: str
    """Its UID."""
    step: Annotated[str, one_of(*map(str, DrainStep))]
    """It ends with `Moved`, `Stopped` or `NotMoved`."""
    message: str = ""
    """What has happened to it, and why."""
    refusals: dict[str, str] = {}
    """Why each pool that was asked in this step does not take it."""

    @property
    def key(self) -> Key:
        return Key.parse(self.machine)

    @property
    def is_over(self) -> bool:
        return self.step in (DrainStep.MOVED, DrainStep.STOPPED, DrainStep.NOT_MOVED)


class DrainStatus(OperationStatus):
    """How far a drain is."""

    phase: Annotated[str, one_of("Draining", SUCCEEDED, FAILED)] = ""
    """It has `Failed` if a Machine is left that it has not stopped."""
    machines: list[DrainedMachine] = []
    """The Machines that were in the pool."""
    last_update_time: Time | None = None
    """When the controller last worked on it. One that was left for long fails."""

    def in_step(self, step: DrainStep) -> list[str]:
        return sorted(each.machine for each in self.machines if each.step == step)


class PoolDrain(Operation, kw_only=True):
    """Cordons a pool, and moves its Machines to others. Deleting it cancels what is left."""

    PLURAL = "pooldrains"
    NAMESPACED = False

    spec: Annotated[DrainSpec, fixed_spec(names("machinePoolRef"))]
    """What is drained, and how."""
    status: DrainStatus = DrainStatus()
    """How it goes."""
