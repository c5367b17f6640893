"""compute.ironcore.dev"""

import hashlib
from typing import Annotated

from msgspec import field

from iri import keys
from poollet.api.capabilities import flaw_of_capabilities
from poollet.api.conditions import Condition, TrackedCondition
from poollet.api.meta import (
    BY_NAME,
    EntryName,
    Name,
    Object,
    Part,
    Ref,
    Time,
    Toleration,
    one_of,
    rule,
    schema,
)
from poollet.api.networking import NetworkInterfaceTemplate
from poollet.api.quantity import Quantity
from poollet.api.reasons import MachineReason
from poollet.api.storage import VolumeTemplate

_API_VERSION = "compute.ironcore.dev/v1alpha1"
HOLD = "poollet.dev/hold"  # an annotation: why the scheduler is not to bind a Machine
AGENT_FINALIZER = keys.PREFIX + "machine"
POOL_FIELD = "spec.machinePoolRef.name"
UNKNOWN = "Unknown"  # the state of a Machine that ran when its host fell silent
LEASE_NAMESPACE = "ironcore-machinepool-lease"
# In a host's client certificate.
POOLS_GROUP = "compute.ironcore.dev:system:machinepools"
POOL_USER_PREFIX = "compute.ironcore.dev:system:machinepool:"
SERVING_CERTIFICATE = "poollet.dev/serving-certificate"  # an annotation of the pool
DEFAULT_IGNITION_KEY = "ignition.yaml"
CLASS_PREFIX = "class/machine."
# In a bootstrap token.
BOOTSTRAP_GROUP = "system:bootstrappers:compute-ironcore-dev:machinepools"
ONLY_FOR_POOL = "system:bootstrappers:poollet:only-for:"


def pool_label(pool_name: str) -> str:
    """A pool's name may be longer than a label's value."""
    if len(pool_name) <= 63:
        return pool_name
    return f"{pool_name[:46]}-{hashlib.sha256(pool_name.encode()).hexdigest()[:16]}"


def only_for_pool(pool_name: str) -> str:
    """A token's group can't hold the dots of a name."""
    return ONLY_FOR_POOL + hashlib.sha256(pool_name.encode()).hexdigest()


_CAPABILITY_RULES = schema(
    maxProperties=64,
    x_validations=[
        {"rule": "self == oldSelf", "message": "can't be changed"},
        {
            "rule": "!('memory' in self) || !string(self['memory']).endsWith('B')",
            "message": "memory is written without a B, as in 512Mi or 10Gi",
        },
    ],
)


class MachineClass(Object):
    """A size of Machine: cpu, memory, and devices such as nvidia.com/gpu."""

    API_VERSION, PLURAL, NAMESPACED = _API_VERSION, "machineclasses", False

    capabilities: Annotated[dict[str, Quantity], _CAPABILITY_RULES] = {}

    @property
    def flaw(self) -> str:
        """Why no host can run it, and what was probably meant."""
        flaw = flaw_of_capabilities(self.capabilities)
        return f"{self} can't be used: {flaw}" if flaw else ""


class EphemeralNic(Part):
    network_interface_template: NetworkInterfaceTemplate | None = None


class NicEntry(Part):
    name: EntryName
    network_interface_ref: Ref | None = None
    ephemeral: EphemeralNic | None = None


class EmptyDisk(Part):
    size_limit: Quantity | None = None


class LocalDisk(EmptyDisk):
    image: Annotated[str, schema(maxLength=512)] = ""


class EphemeralVolume(Part):
    volume_template: VolumeTemplate | None = None


class VolumeEntry(Part):
    name: EntryName
    device: Annotated[str, schema(pattern="^(od[a-z]{1,2})?$")] = ""
    volume_ref: Ref | None = None
    local_disk: LocalDisk | None = None
    empty_disk: EmptyDisk | None = None
    ephemeral: EphemeralVolume | None = None


class SecretKey(Part):
    name: Name = ""
    key: str = ""


class EfiVar(Part):
    name: str
    uuid: str
    value: str


class GuestConfig(Part):
    hostname: Name = ""


_ONE_NIC_SOURCE = rule(
    "has(self.networkInterfaceRef) != has(self.ephemeral)",
    "needs either networkInterfaceRef or ephemeral",
)
_ONE_VOLUME_SOURCE = rule(
    "[has(self.volumeRef), has(self.localDisk), has(self.emptyDisk), has(self.ephemeral)]"
    ".exists_one(given, given)",
    "needs one of volumeRef, localDisk, emptyDisk and ephemeral",
)


class MachineSpec(Part):
    machine_class_ref: Ref
    machine_pool_ref: Ref | None = None
    machine_pool_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    power: Annotated[str, one_of("On", "Off", default="On")] = "On"
    ignition_ref: SecretKey | None = None
    guest_config: GuestConfig | None = None
    efi_vars: list[EfiVar] = []
    network_interfaces: Annotated[list[Annotated[NicEntry, _ONE_NIC_SOURCE]], BY_NAME] = []
    volumes: Annotated[list[Annotated[VolumeEntry, _ONE_VOLUME_SOURCE]], BY_NAME] = []


class DeviceStatus(Part):
    name: str
    handle: str = ""
    state: Annotated[str, one_of("Pending", "Attached")] = ""
    last_state_transition_time: Time | None = None


class NicStatus(DeviceStatus):
    ref: Ref = field(default=Ref(), name="networkInterfaceRef")


class VolumeEntryStatus(DeviceStatus):
    ref: Ref = field(default=Ref(), name="volumeRef")


_STATES = ("Pending", "Running", "Shutdown", "Terminating", "Terminated", UNKNOWN)


class MachineStatus(Part):
    state: Annotated[str, one_of(*_STATES, default="Pending")] = ""
    machine_id: str = field(default="", name="machineID")
    observed_generation: int = 0
    conditions: list[Condition] = []
    network_interfaces: list[NicStatus] = []
    volumes: list[VolumeEntryStatus] = []


_KEEPS_IMAGES = (
    "!has(oldSelf.volumes) || oldSelf.volumes.all(old,"
    " !has(old.localDisk) || !has(old.localDisk.image) || old.localDisk.image == ''"
    " || has(self.volumes) && self.volumes.exists(new, new.name == old.name && has(new.localDisk)"
    " && has(new.localDisk.image) && new.localDisk.image == old.localDisk.image))"
)
_KEEPS_POOL = rule(
    "!has(oldSelf.spec.machinePoolRef) || !has(oldSelf.spec.machinePoolRef.name)"
    " || oldSelf.spec.machinePoolRef.name == ''"
    " || has(self.spec.machinePoolRef) && self.spec.machinePoolRef == oldSelf.spec.machinePoolRef"
    " || has(oldSelf.status.conditions) && oldSelf.status.conditions.exists("
    f"each, has(each.reason) && each.reason == '{MachineReason.POOL_NOT_FOUND}')",
    "machinePoolRef can be set only once, unless the Machine says that its pool does not exist",
)
_SPEC_RULES = {
    "self.machineClassRef == oldSelf.machineClassRef": "machineClassRef can't be changed",
    _KEEPS_IMAGES: "a localDisk that has an image can't be removed, nor its image changed",
}


class Taint(Part):
    key: str
    effect: Annotated[str, one_of("NoSchedule", "NoExecute")]
    value: str = ""


class Machine(Object, kw_only=True):
    """A virtual machine."""

    API_VERSION, PLURAL = _API_VERSION, "machines"
    RULES = _KEEPS_POOL

    spec: Annotated[
        MachineSpec,
        schema(x_validations=[{"rule": r, "message": m} for r, m in _SPEC_RULES.items()]),
    ]
    status: Annotated[MachineStatus, schema(default={})] = MachineStatus()

    @property
    def pool(self) -> str:
        return self.spec.machine_pool_ref.name if self.spec.machine_pool_ref else ""

    def tolerates(self, taint: Taint) -> bool:
        return any(
            each.effect in ("", taint.effect)
            and each.key in ("", taint.key)
            and (each.operator == "Exists" or (each.key, each.value) == (taint.key, taint.value))
            for each in self.spec.tolerations
        )

    def object_name(self, entry: NicEntry | VolumeEntry) -> str:
        """Of the NetworkInterface or Volume behind an entry. A local disk has none."""
        if entry.ephemeral:
            return f"{self.name}-{entry.name}"
        ref = entry.volume_ref if isinstance(entry, VolumeEntry) else entry.network_interface_ref
        return ref.name if ref else ""


class MachinePoolSpec(Part):
    provider_id: str = field(default="", name="providerID")
    taints: list[Taint] = []


ADDRESS_TYPES = ("Hostname", "InternalDNS", "InternalIP", "ExternalDNS", "ExternalIP")


class PoolAddress(Part):
    type: Annotated[str, one_of(*ADDRESS_TYPES)]
    address: str


class DaemonEndpoint(Part):
    port: int = 0


class DaemonEndpoints(Part):
    machinepoollet_endpoint: DaemonEndpoint = DaemonEndpoint()


class MachinePoolStatus(Part):
    state: Annotated[str, one_of("Ready", "Pending", "Error", "Offline")] = ""
    conditions: list[TrackedCondition] = []
    available_machine_classes: list[Ref] = []
    addresses: list[PoolAddress] = []
    daemon_endpoints: DaemonEndpoints = DaemonEndpoints()
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}


class MachinePool(Object):
    """A host that runs Machines."""

    API_VERSION, PLURAL, NAMESPACED = _API_VERSION, "machinepools", False

    spec: MachinePoolSpec = MachinePoolSpec()
    status: MachinePoolStatus = MachinePoolStatus()
