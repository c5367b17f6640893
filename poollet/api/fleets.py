"""poollet.dev: groups of Machines."""

import math
from fractions import Fraction
from typing import Annotated

from poollet.api.bootstrap import Bootstrap
from poollet.api.compute import MachineSpec
from poollet.api.conditions import TrackedCondition
from poollet.api.meta import (
    FOR_NEW_MACHINES,
    IMMUTABLE,
    TEMPLATE,
    LabelSelector,
    Object,
    Part,
    TemplateMeta,
    one_of,
    rule,
    schema,
)
from poollet.api.operations.evictions import Hook

API_VERSION = "poollet.dev/v1alpha1"
FLEET_LABEL = "poollet.dev/fleet"  # to selectors, the NICs of a fleet's Machines have it
MEMBER = "poollet.dev/member"  # an annotation of a group's Machines and devices: the number
Count = Annotated[int, schema(minimum=0, maximum=10_000)]
Seconds = Annotated[int, schema(minimum=0, maximum=1 << 30)]
Amount = Annotated[int | str, schema(minimum=0, maximum=10_000, pattern="^[0-9]{1,4}%$")]
Selector = Annotated[LabelSelector, schema(minProperties=1), IMMUTABLE]


class MachineTemplate(Part):
    """What a fleet's Machines are made from."""

    spec: Annotated[MachineSpec, TEMPLATE]
    """The spec of each Machine."""
    metadata: TemplateMeta = TemplateMeta()
    """The labels and annotations of each Machine."""


class Spread(Part):
    """How a fleet's Machines are kept apart."""

    over: Annotated[str, schema(default="pools", minLength=1, maxLength=317)] = "pools"
    """`pools`, or the label of pools that names their zone, such as
    `topology.kubernetes.io/zone`."""
    at_most: Annotated[int, schema(minimum=1, maximum=10_000)] | None = None
    """How many Machines one pool or zone may have. Without it, they share one if they must."""


class FleetSpec(Part):
    """What the specs of all fleets have."""

    selector: Selector
    """Selects the fleet's Machines. It must match the template's labels."""
    template: Annotated[MachineTemplate, FOR_NEW_MACHINES]
    """What each new Machine is made from."""
    replicas: Annotated[Count, schema(default=1)] = 1
    """How many Machines there are to be."""
    bootstrap: Annotated[Bootstrap | None, FOR_NEW_MACHINES] = None
    """First-boot data with values of its own for each Machine, in the place of `ignitionRef`."""
    min_ready_seconds: Seconds = 0
    """How long a Machine must be ready to count as available."""
    before_removal: Hook | None = None
    """Runs in each guest before its Machine is deleted, or is stopped by a drain."""
    spread: Spread | None = None
    """Has each Machine go to the pool or zone that has the fewest. It moves none."""


_ONE_IGNITION = rule(
    "!has(self.bootstrap) || !has(self.template.spec.ignitionRef)",
    "give either bootstrap or the template's ignitionRef",
)


class FleetStatus(Part):
    """The counts of a fleet's Machines."""

    replicas: Annotated[int, schema(default=0)] = 0
    """How many Machines there are. One that is deleted counts until its hook has passed."""
    ready_replicas: Annotated[int, schema(default=0)] = 0
    """How many of them are Running and, if they have a probe, `GuestReady`."""
    available_replicas: Annotated[int, schema(default=0)] = 0
    """How many have been ready for `minReadySeconds`."""
    selector: str = ""
    """The selector as text, for autoscalers."""
    observed_generation: int = 0
    """The fleet's generation that this status speaks of."""
    conditions: list[TrackedCondition] = []
    """`Ready`, and for a MachineDeployment also `Available` and `Progressing`."""


class MachineSet(Object, kw_only=True):
    """Keeps a number of like Machines."""

    API_VERSION = API_VERSION
    PLURAL = "machinesets"

    spec: Annotated[FleetSpec, _ONE_IGNITION]
    """How many Machines there are to be, and of what template."""
    status: FleetStatus = FleetStatus()
    """How many there are."""


class DeploymentSpec(FleetSpec):
    """A fleet's spec, with the pace of its rollouts."""

    max_surge: Annotated[Amount, schema(default=1)] = 1
    """How many Machines a rollout may add above `replicas`. A percentage rounds up."""
    max_unavailable: Annotated[Amount, schema(default=0)] = 0
    """How many Machines of `replicas` a rollout and drains may leave unavailable. A percentage
    rounds down.

    If this and `maxSurge` both come to 0, it counts as 1.
    """
    paused: bool = False
    """Stops the rollout. The fleet still scales, unless it stands between two templates."""
    progress_deadline_seconds: Annotated[Seconds, schema(default=600, minimum=1)] = 600
    """How long a rollout may take no step before `Progressing` becomes False."""
    revision_history_limit: Annotated[Count, schema(default=10)] = 10
    """How many empty MachineSets of old templates are kept."""

    @property
    def leeway(self) -> tuple[int, int]:
        """How many Machines there may be too many, and too few."""
        surge = math.ceil(self._share(self.max_surge))
        unavailable = math.floor(self._share(self.max_unavailable))
        if surge == unavailable == 0:
            unavailable = 1  # or nothing could roll
        return surge, unavailable

    @property
    def may_be_unavailable(self) -> int:
        return self.leeway[1]

    def _share(self, amount: int | str) -> Fraction:
        if isinstance(amount, str):
            return Fraction(int(amount.rstrip("%")) * self.replicas, 100)
        return Fraction(amount)


class DeploymentStatus(FleetStatus):
    """A fleet's counts, with how far its rollout is."""

    updated_replicas: Annotated[int, schema(default=0)] = 0
    """How many Machines are of the present template."""


class MachineDeployment(Object, kw_only=True):
    """Rolls a changed template out through MachineSets."""

    API_VERSION = API_VERSION
    PLURAL = "machinedeployments"

    spec: Annotated[DeploymentSpec, _ONE_IGNITION]
    """How many Machines there are to be, of what template, and how a new one is rolled out."""
    status: DeploymentStatus = DeploymentStatus()
    """How far the rollout is."""


class GroupSpec(FleetSpec):
    """The spec of a fleet whose members keep their names and disks."""

    replicas: Annotated[int, schema(default=1, minimum=0, maximum=1000)] = 1
    """How many members there are to be."""
    template: MachineTemplate
    """What each member is made from. After a change, they are replaced one at a time."""
    bootstrap: Bootstrap | None = None
    """First-boot data with values of its own for each member. A change replaces them too."""
    max_unavailable: Annotated[int, schema(default=1, minimum=1, maximum=1000)] = 1
    """How many members may be unavailable after a drain has stopped one."""
    start_at_once: bool = False
    """Starts new members side by side, and not each after the last is available."""
    when_scaled: Annotated[str, one_of("Retain", "Delete", default="Retain")] = "Retain"
    """Whether a member that is scaled away keeps its addresses and data disks for its return.

    If it keeps a local one, its Machine stays, powered off.
    """

    @property
    def may_be_unavailable(self) -> int:
        return self.max_unavailable


class MemberStatus(Part):
    """What a group remembers of one member."""

    name: str
    """The name of its Machine."""
    disks_in: str = ""
    """The pool that has its local data disks."""
    was_fenced: bool = False
    """Whether a fenced host may still have its Volumes open."""

    @property
    def number(self) -> int:
        return int(self.name.rpartition("-")[2])


class GroupStatus(DeploymentStatus):
    """A group's counts, and what it remembers of its members."""

    members: list[MemberStatus] = []
    """The members that have been made, and what a replacement must know of each."""
    devices: dict[str, str] = {}
    """The device of each of the template's volumes, which an edit of the others does not change."""

    def member(self, name: str) -> MemberStatus | None:
        return next((each for each in self.members if each.name == name), None)


class MachineGroup(Object, kw_only=True):
    """Machines NAME-0, NAME-1 and so on, which keep their addresses and data when replaced."""

    API_VERSION = API_VERSION
    PLURAL = "machinegroups"
    RULES = rule(
        "self.metadata.name.matches('^[a-z0-9-]{1,52}$')",
        "its name is part of host names, so it can have at most 52 of a-z, 0-9 and -",
    )

    spec: Annotated[GroupSpec, _ONE_IGNITION]
    """How many members there are to be, and of what template."""
    status: GroupStatus = GroupStatus()
    """How many there are, and how far a rollout is."""

    def member_name(self, number: int) -> str:
        return f"{self.name}-{number}"


def member_number(subject: Object) -> int | None:
    """Of a group's Machine, NIC or Volume."""
    text = subject.metadata.annotations.get(MEMBER, "")
    return int(text) if text.isdecimal() and len(text) < 9 else None


Fleet = MachineDeployment | MachineSet | MachineGroup
FLEET_KINDS: tuple[type[Fleet], ...] = (MachineDeployment, MachineGroup, MachineSet)
