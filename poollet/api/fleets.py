"""poollet.dev: groups of Machines."""

from typing import Annotated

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
    rule,
    schema,
)

API_VERSION = "poollet.dev/v1alpha1"
FLEET_LABEL = "poollet.dev/fleet"  # to selectors, the NICs of a fleet's Machines have it
Count = Annotated[int, schema(minimum=0, maximum=10_000)]
Seconds = Annotated[int, schema(minimum=0, maximum=1 << 30)]
Amount = Annotated[int | str, schema(minimum=0, maximum=10_000, pattern="^[0-9]{1,4}%$")]
Selector = Annotated[LabelSelector, schema(minProperties=1), IMMUTABLE]


class SecretKeyRef(Part):
    name: str
    """The name of a Secret in the same namespace."""
    key: str
    """The key in that Secret."""
    optional: bool = False
    """Whether to go on without the value if it is missing, and not wait for it."""


class FieldRef(Part):
    field_path: Annotated[str, schema(enum=["metadata.name", "metadata.namespace", "metadata.uid"])]
    """The field of the Machine that gives the value."""


class ValueSource(Part):
    secret_key_ref: SecretKeyRef | None = None
    """Takes the value from a Secret."""
    field_ref: FieldRef | None = None
    """Takes the value from the Machine."""


class Value(Part):
    name: Annotated[str, schema(pattern=r"^[-._a-zA-Z][-._a-zA-Z0-9]*$", maxLength=253)]
    """The document refers to the value as `$(NAME)`."""
    value: Annotated[str, schema(maxLength=1 << 16)] = ""
    """The value's text, which may refer to earlier values."""
    value_from: Annotated[ValueSource, schema(minProperties=1, maxProperties=1)] | None = None
    """Where the value comes from, in the place of `value`."""


class Bootstrap(Part):
    document: Annotated[str, schema(maxLength=1 << 18)]
    """Ignition's JSON, or YAML whose first line is `#cloud-config`."""
    values: Annotated[list[Value], schema(maxItems=100)] = []
    """The values that are filled into the document's strings."""


class MachineTemplate(Part):
    spec: Annotated[MachineSpec, TEMPLATE]
    """The spec of each Machine."""
    metadata: TemplateMeta = TemplateMeta()
    """The labels and annotations of each Machine."""


class FleetSpec(Part):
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


_ONE_IGNITION = rule(
    "!has(self.bootstrap) || !has(self.template.spec.ignitionRef)",
    "give either bootstrap or the template's ignitionRef",
)


class FleetStatus(Part):
    replicas: Annotated[int, schema(default=0)] = 0
    """How many Machines there are, without those that are being deleted."""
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
    max_surge: Annotated[Amount, schema(default=1)] = 1
    """How many Machines a rollout may add above `replicas`. A percentage rounds up."""
    max_unavailable: Annotated[Amount, schema(default=0)] = 0
    """How many Machines of `replicas` a rollout may leave unavailable. A percentage rounds
    down.

    If this and `maxSurge` both come to 0, it counts as 1.
    """
    paused: bool = False
    """Stops the rollout. The fleet still scales, unless it stands between two templates."""
    progress_deadline_seconds: Annotated[Seconds, schema(default=600, minimum=1)] = 600
    """How long a rollout may take no step before `Progressing` becomes False."""
    revision_history_limit: Annotated[Count, schema(default=10)] = 10
    """How many empty MachineSets of old templates are kept."""


class DeploymentStatus(FleetStatus):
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


Fleet = MachineDeployment | MachineSet
FLEET_KINDS: tuple[type[Fleet], ...] = (MachineDeployment, MachineSet)
