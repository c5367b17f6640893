"""poollet.dev: what happens when a host is lost."""

from enum import StrEnum
from typing import Annotated

from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.conditions import TrackedCondition
from poollet.api.fleets import API_VERSION
from poollet.api.meta import Key, Object, Part, Ref, Time, one_of, schema
from poollet.api.networks.dns import SecretRef
from poollet.api.operations.operation import (
    FAILED,
    SUCCEEDED,
    Operation,
    OperationStatus,
    fixed_spec,
    names,
)
from poollet.api.reasons import MachineReason

FAILOVER = "poollet.dev/failover"  # an annotation of a Machine: a `Failover`
RECOVERED_FROM = "poollet.dev/recovered-from"  # of a Machine: the pool that has its former disks
# Conditions of a Machine.
CAN_FAIL_OVER = "CanFailOver"
HAS_FORMER_DISKS = "HasFormerDisks"


class Failover(StrEnum):
    """What a Machine asks for, should its host be lost."""

    NONE = "false"
    RESTART = "true"
    FROM_BACKUP = "from-backup"  # as RESTART, and local disks come from the newest backup


def failover_of(machine: Machine) -> Failover:
    asked = machine.metadata.annotations.get(FAILOVER, "").strip().lower()
    return next((each for each in Failover if each == asked), Failover.NONE)


def reason_for(asked: Failover, *, is_covered: bool) -> MachineReason:
    """It tells which request the condition answers."""
    if asked is Failover.FROM_BACKUP:
        return MachineReason.WOULD_RECOVER if is_covered else MachineReason.WOULD_NOT_RECOVER
    return MachineReason.WOULD_RESTART if is_covered else MachineReason.WOULD_NOT_RESTART


def failover_problem(machine: Machine) -> str:
    found = conditions.find(machine.status.conditions, CAN_FAIL_OVER)
    return found.message if found and found.status == "False" else ""


_OPTIONS = schema(
    maxProperties=32,
    x_validations=[
        {
            "rule": "self.all(key, !key.matches('^(passwd|password|action|option)$'))",
            "message": "must hold no action, and no password: put that in the Secret",
        }
    ],
)


class PowerSwitchSpec(Part):
    """A pool, and how its host is switched off."""

    machine_pool_ref: Ref
    """The pool. If it has several switches, as for two power supplies, all must switch off."""
    agent: Annotated[str, schema(pattern="^fence_[a-z0-9_]{1,50}$")]
    """A program of `fence-agents`, such as `fence_redfish` or `fence_ipmilan`."""
    options: Annotated[dict[str, Annotated[str, schema(maxLength=1024)]], _OPTIONS] = {}
    """As the agent's manual page names them under STDIN PARAMETERS, such as `ip`."""
    secret_ref: SecretRef | None = None
    """A Secret with further options, such as `username` and `password`."""
    timeout_seconds: Annotated[int, schema(default=60, minimum=1, maximum=600)] = 60
    """How long each call of the agent may take."""


class PowerSwitchStatus(Part):
    """Whether a switch can be relied on."""

    conditions: list[TrackedCondition] = []
    """`Ready`, which is True while it answers, and agrees with what is known of its host."""


class PowerSwitch(Object, kw_only=True):
    """Lets the controller switch a silent host off, so that its Machines can fail over."""

    API_VERSION = API_VERSION
    PLURAL = "powerswitches"
    NAMESPACED = False

    spec: PowerSwitchSpec
    """What it switches, and how."""
    status: PowerSwitchStatus = PowerSwitchStatus()
    """Whether it works."""


class DrillSpec(Part):
    """The pool whose loss is imagined."""

    machine_pool_ref: Ref
    """The pool. Nothing happens to it."""


class Forecast(Part):
    """What would become of one Machine."""

    machine: str
    """As NAMESPACE/NAME."""
    failover: Annotated[str, one_of(*map(str, Failover))]
    """What it asks for, by its annotation `poollet.dev/failover`."""
    pool: str = ""
    """Where it would run again."""
    has_local_disks: bool = False
    """Whether data would be lost with the host."""
    backup_time: Time | None = None
    """When its newest backup was taken. What it has written to local disks since would be lost."""
    booted_backup_time: Time | None = None
    """When the newest backup that is known to boot was taken."""
    boot_problem: str = ""
    """Why the newest backup that was tried did not boot."""
    problem: str = ""
    """Why it would not come back by itself."""

    @property
    def key(self) -> Key:
        return Key.parse(self.machine)

    @property
    def breaks_promise(self) -> bool:
        return self.failover != Failover.NONE and bool(self.problem)


class DrillStatus(OperationStatus):
    """The answer."""

    phase: Annotated[str, one_of(SUCCEEDED, FAILED)] = ""
    """It has `Failed` if a Machine that asks for failover would not get it."""
    switches: dict[str, str] = {}
    """What each PowerSwitch of the pool has answered just now."""
    machines: list[Forecast] = []
    """The pool's Machines, in the order in which they would be placed."""


class PoolDrill(Operation, kw_only=True):
    """Asks what would happen if a host died now. It is deleted ten minutes after its answer."""

    PLURAL = "pooldrills"
    NAMESPACED = False

    spec: Annotated[DrillSpec, fixed_spec(names("machinePoolRef"))]
    """Of which pool."""
    status: DrillStatus = DrillStatus()
    """The answer."""
