"""poollet.dev: groups of Machines."""

from typing import Annotated

from poollet.api.compute import MachineSpec
from poollet.api.conditions import TrackedCondition
from poollet.api.meta import TEMPLATE, LabelSelector, Object, Part, TemplateMeta, rule, schema

API_VERSION = "poollet.dev/v1alpha1"
Count = Annotated[int, schema(minimum=0, maximum=10_000)]
Seconds = Annotated[int, schema(minimum=0, maximum=1 << 30)]
Amount = Annotated[int | str, schema(minimum=0, maximum=10_000, pattern="^[0-9]{1,4}%$")]
Selector = Annotated[
    LabelSelector,
    schema(
        minProperties=1, x_validations=[{"rule": "self == oldSelf", "message": "can't be changed"}]
    ),
]


class SecretKeyRef(Part):
    name: str
    key: str
    optional: bool = False


class FieldRef(Part):
    field_path: Annotated[str, schema(enum=["metadata.name", "metadata.namespace", "metadata.uid"])]


class ValueSource(Part):
    secret_key_ref: SecretKeyRef | None = None
    field_ref: FieldRef | None = None


class Value(Part):
    name: Annotated[str, schema(pattern=r"^[-._a-zA-Z][-._a-zA-Z0-9]*$", maxLength=253)]
    value: Annotated[str, schema(maxLength=1 << 16)] = ""
    value_from: Annotated[ValueSource, schema(minProperties=1, maxProperties=1)] | None = None


class Bootstrap(Part):
    document: Annotated[str, schema(maxLength=1 << 18)]
    values: Annotated[list[Value], schema(maxItems=100)] = []


class MachineTemplate(Part):
    spec: Annotated[MachineSpec, TEMPLATE]
    metadata: TemplateMeta = TemplateMeta()


class FleetSpec(Part):
    selector: Selector
    template: MachineTemplate
    replicas: Annotated[Count, schema(default=1)] = 1
    bootstrap: Bootstrap | None = None
    min_ready_seconds: Seconds = 0


_ONE_IGNITION = rule(
    "!has(self.bootstrap) || !has(self.template.spec.ignitionRef)",
    "give either bootstrap or the template's ignitionRef",
)


class FleetStatus(Part):
    replicas: Annotated[int, schema(default=0)] = 0
    ready_replicas: Annotated[int, schema(default=0)] = 0
    available_replicas: Annotated[int, schema(default=0)] = 0
    selector: str = ""
    observed_generation: int = 0
    conditions: list[TrackedCondition] = []


class MachineSet(Object, kw_only=True):
    """Keeps a number of like Machines."""

    API_VERSION, PLURAL = API_VERSION, "machinesets"

    spec: Annotated[FleetSpec, _ONE_IGNITION]
    status: FleetStatus = FleetStatus()


class DeploymentSpec(FleetSpec):
    max_surge: Annotated[Amount, schema(default=1)] = 1
    max_unavailable: Annotated[Amount, schema(default=0)] = 0
    paused: bool = False
    progress_deadline_seconds: Annotated[Seconds, schema(default=600, minimum=1)] = 600
    revision_history_limit: Annotated[Count, schema(default=10)] = 10


class DeploymentStatus(FleetStatus):
    updated_replicas: Annotated[int, schema(default=0)] = 0


class MachineDeployment(Object, kw_only=True):
    """Rolls a changed template out through MachineSets."""

    API_VERSION, PLURAL = API_VERSION, "machinedeployments"

    spec: Annotated[DeploymentSpec, _ONE_IGNITION]
    status: DeploymentStatus = DeploymentStatus()
