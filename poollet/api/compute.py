"""compute.ironcore.dev"""

import hashlib
from typing import Annotated, Any, Self

from msgspec import field
from msgspec.structs import replace

from iri import keys
from iri.images import LONGEST_URL
from poollet.api.capabilities import validate_capabilities
from poollet.api.conditions import Condition, TrackedCondition, condition, find
from poollet.api.core import Lease
from poollet.api.meta import (
    BY_NAME,
    FIXED,
    READ_ONCE,
    EntryName,
    Key,
    Name,
    Object,
    Part,
    Ref,
    Taint,
    Time,
    Toleration,
    label_value,
    one_of,
    rule,
    schema,
)
from poollet.api.networks.networking import NetworkInterfaceTemplate
from poollet.api.quantity import Quantity, exactly, whole
from poollet.api.reasons import MachineReason
from poollet.api.storage import VolumeTemplate
from poollet.base.options import Endpoint

_API_VERSION = "compute.ironcore.dev/v1alpha1"
HOLD = "poollet.dev/hold"  # an annotation: why the scheduler is not to bind a Machine
# Annotations of a Machine. The first asks for a restart, by a time later than any before it.
RESTART = "poollet.dev/restart"
RESTARTED = "poollet.dev/restarted"  # the agent copies the request here once it is served
GUEST_ADDRESSES = "poollet.dev/guest-addresses"  # as the guest's agent tells them
SSH_USER = "poollet.dev/ssh-user"  # the account that `launch` has given the keys
IMPORTED_IMAGES = "poollet.dev/imported-images"  # an annotation of the pool
# Also of the pool: its plug-ins and LANs, with commas, and as JSON why no more of a class fit.
NETWORKS = "poollet.dev/networks"
SHORTAGES = "poollet.dev/shortages"
MAX_MIGRATIONS = "poollet.dev/max-migrations"
CPU_MODELS = "poollet.dev/cpu-models"
ARCHITECTURE = "poollet.dev/architecture"
# Of the pool too, each as USED/TOTAL.
AMOUNTS = {"cpu": "poollet.dev/cpus", "memory": "poollet.dev/memory", "disk": "poollet.dev/disk"}
MADE_FOR = "poollet.dev/made-for"  # of a class: the namespace of the command that made it
CONTROL_PLANE = "poollet.dev/control-plane"  # a label of the pools whose hosts vote in it
CORDON = "poollet.dev/cordoned"  # a pool's taint that no Machine tolerates
# An annotation of a pool that is off: its Lease's last renewal. Any later one makes it void.
FENCED = "poollet.dev/fenced"
# The same, if a PowerSwitch has said so. Then only the Machines that ask for failover are moved.
SWITCHED_OFF = "poollet.dev/switched-off"
# A Machine's condition, by which the controller lets its pool change to the one in its message.
MOVING = "Moving"
_TO_POOL = "to pool "
AGENT_FINALIZER = keys.PREFIX + "machine"
POOL_FIELD = "spec.machinePoolRef.name"
UNKNOWN = "Unknown"  # the state of a Machine that ran when its host fell silent
LEASE_NAMESPACE = "ironcore-machinepool-lease"
OVN_SETTINGS = Key(LEASE_NAMESPACE, "poollet-ovn")  # a ConfigMap, if the cluster has OVN
# In a host's client certificate.
POOLS_GROUP = "compute.ironcore.dev:system:machinepools"
POOL_USER_PREFIX = "compute.ironcore.dev:system:machinepool:"
SERVING_CERTIFICATE = "poollet.dev/serving-certificate"  # an annotation of the pool
# What a pool serves for each of its Machines. Each is also a subresource, for rights.
MACHINE_PATH = "/apis/compute.ironcore.dev/namespaces/{namespace}/machines/{name}/"
SUBRESOURCES = ("exec", "screen", "portforward", "log", "explain", "export")
USAGE_PATH = "/apis/poollet.dev/usage"  # without the query `namespace`, it is for all
DEFAULT_IGNITION_KEY = "ignition.yaml"
CLASS_PREFIX = "class/machine."
# In a bootstrap token.
BOOTSTRAP_GROUP = "system:bootstrappers:compute-ironcore-dev:machinepools"
ONLY_FOR_POOL = "system:bootstrappers:poollet:only-for:"


def pool_label(pool_name: str) -> str:
    return label_value(pool_name)


def fence_for(lease: Lease | None) -> str:
    """The annotation that fences a pool with this Lease."""
    return (lease.spec.renew_time if lease else None) or "never"


def moving_to(pool_name: str, reason: MachineReason) -> Condition:
    return condition(MOVING, True, reason, _TO_POOL + pool_name)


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

    API_VERSION = _API_VERSION
    PLURAL = "machineclasses"
    NAMESPACED = False

    capabilities: Annotated[dict[str, Quantity], _CAPABILITY_RULES, FIXED] = {}
    """What each Machine of the class gets: `cpu`, `memory`, and optionally
    [devices, dedicated cores and limits](../how-to/tuning.md)."""

    @property
    def validation_error(self) -> str:
        """Why no host can run it, and what was probably meant."""
        error = validate_capabilities(self.capabilities)
        return f"{self} can't be used: {error}" if error else ""


class EphemeralNic(Part):
    """A NIC that is made for the Machine, and deleted with it."""

    network_interface_template: Annotated[NetworkInterfaceTemplate | None, READ_ONCE] = None
    """The NetworkInterface that is made, under the name MACHINE-ENTRY."""


class NicEntry(Part):
    """One NIC of a Machine."""

    name: EntryName
    """The NIC's name in this Machine. Its MAC address follows from it."""
    network_interface_ref: Ref | None = None
    """A NetworkInterface in the same namespace, which the Machine claims."""
    ephemeral: EphemeralNic | None = None
    """A NetworkInterface that the controller makes for the Machine, and that goes with it."""

    @property
    def network_name(self) -> str:
        """Only of an ephemeral one."""
        template = self.ephemeral.network_interface_template if self.ephemeral else None
        return template.spec.network_ref.name if template else ""


class EmptyDisk(Part):
    """A blank disk on the host."""

    size_limit: Quantity | None = None
    """The disk's size, such as `20Gi`. It can grow while the guest runs, but never shrinks.

    Without one, it is 500Mi.
    """


class LocalDisk(Part):
    """A disk on the host, blank or from an image."""

    size_limit: Quantity | None = None
    """The disk's size, such as `20Gi`. It can grow while the guest runs, but never shrinks.

    Without one, it is the image's size, or 500Mi if there is no image.
    """
    image: Annotated[str, schema(maxLength=LONGEST_URL), FIXED] = ""
    """The image that the disk starts from: a URL, REGISTRY/NAME:TAG, or an imported name."""


class EphemeralVolume(Part):
    """A Volume that is made for the Machine, and deleted with it."""

    volume_template: Annotated[VolumeTemplate | None, READ_ONCE] = None
    """The Volume that is made, under the name MACHINE-ENTRY."""


class VolumeEntry(Part):
    """One disk of a Machine."""

    name: EntryName
    """The volume's name in this Machine.

    Under a new name, a local disk is a new and empty one. The old one is detached, and deleted
    after the host's `--detached-disk-retention`.
    """
    device: Annotated[str, schema(pattern="^(od[a-z]{1,2})?$")] = ""
    """`oda`, `odb` and so on: the disk's place in the boot order, and the start of its serial.

    Without one, it gets the first that is free. A new one replugs the disk.
    """
    volume_ref: Ref | None = None
    """A Volume in the same namespace, which the Machine claims."""
    local_disk: LocalDisk | None = None
    """A disk on the host, from an image or empty. It is deleted with the Machine.

    One that has an image can't be removed from the Machine, nor renamed.
    """
    empty_disk: EmptyDisk | None = None
    """An empty disk on the host. It is deleted with the Machine."""
    ephemeral: EphemeralVolume | None = None
    """A Volume that the controller makes for the Machine, and that goes with it."""

    @property
    def is_local_data(self) -> bool:
        """Whether it is on the host, and not from an image."""
        return bool(self.empty_disk or (self.local_disk and not self.local_disk.image))

    @property
    def size_limit(self) -> str:
        """Of a local disk, if it names one."""
        disk = self.local_disk or self.empty_disk
        return str(disk.size_limit or "") if disk else ""

    def with_size(self, size: str) -> Self:
        """Only a local disk has one here."""
        if self.local_disk:
            return replace(self, local_disk=replace(self.local_disk, size_limit=size or None))
        return (
            replace(self, empty_disk=EmptyDisk(size_limit=size or None))
            if self.empty_disk
            else self
        )

    def at_least(self, size: int) -> Self:
        return self.with_size(exactly(size)) if size > whole(self.size_limit or 0) else self


class SecretKey(Part):
    """One key of a Secret."""

    name: Name = ""
    """The name of a Secret in the same namespace."""
    key: str = ""
    """The key in that Secret. Without one, it is `ignition.yaml`."""


class EfiVar(Part):
    """A UEFI variable for the guest."""

    name: str
    """The variable's name."""
    uuid: str
    """The UUID of the variable's vendor."""
    value: str
    """Text, whose UTF-8 bytes are the variable's value."""


class GuestConfig(Part):
    """Settings inside the guest."""

    hostname: Name = ""
    """The guest's host name. Without one, it is the Machine's name."""


_SET_ONCE = schema(
    changes="Once set, only a migration or a fence changes it, or you while it is `PoolNotFound`."
)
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
    """The VM that is asked for."""

    machine_class_ref: Annotated[Ref, schema(changes="A change applies at the next start.")]
    """The MachineClass that gives the VM its CPUs and memory."""
    machine_pool_ref: Annotated[Ref | None, _SET_ONCE] = None
    """The pool, and so the host, that runs the Machine. Without one, the scheduler chooses."""
    machine_pool_selector: dict[str, str] = {}
    """Labels that a pool must have for the scheduler to choose it."""
    tolerations: list[Toleration] = []
    """The taints of pools that the Machine puts up with."""
    power: Annotated[str, one_of("On", "Off", default="On")] = "On"
    """`Off` shuts the guest down, and keeps its disks and addresses. In YAML, quote it."""
    ignition_ref: Annotated[SecretKey | None, READ_ONCE] = None
    """The Secret with the guest's first-boot data, for Ignition or for cloud-init."""
    guest_config: Annotated[GuestConfig | None, READ_ONCE] = None
    """Settings that the guest is told."""
    efi_vars: Annotated[list[EfiVar], READ_ONCE] = []
    """UEFI variables that the guest has from its first boot on."""
    network_interfaces: Annotated[list[Annotated[NicEntry, _ONE_NIC_SOURCE]], BY_NAME] = []
    """The Machine's NICs. They are plugged and unplugged while the guest runs."""
    volumes: Annotated[list[Annotated[VolumeEntry, _ONE_VOLUME_SOURCE]], BY_NAME] = []
    """The Machine's disks. All but those with an image can come and go while the guest runs."""


class DeviceStatus(Part):
    """The state of a NIC or a disk."""

    name: str
    """The device's name in the Machine's spec."""
    handle: str = ""
    """What the runtime calls the device."""
    state: Annotated[str, one_of("Pending", "Attached")] = ""
    """`Attached` once the VM has the device."""
    last_state_transition_time: Time | None = None
    """When `state` last changed."""


class NicStatus(DeviceStatus):
    """The state of one NIC."""

    ref: Ref = field(default=Ref(), name="networkInterfaceRef")
    """The NetworkInterface behind the NIC."""


class VolumeEntryStatus(DeviceStatus):
    """The state of one disk."""

    ref: Ref = field(default=Ref(), name="volumeRef")
    """The Volume behind the disk. A local disk has none."""


_STATES = ("Pending", "Running", "Shutdown", "Terminating", "Terminated", UNKNOWN)


class MachineStatus(Part):
    """The VM as its host reports it."""

    state: Annotated[str, one_of(*_STATES, default="Pending")] = ""
    """`Running` means that QEMU runs, and `Unknown` that the Machine's host is silent."""
    machine_id: str = field(default="", name="machineID")
    """The VM's ID, as RUNTIME://ID. The ID is also the name of its libvirt domain."""
    observed_generation: int = 0
    """The Machine's generation that this status speaks of."""
    conditions: list[Condition] = []
    """`Ready`, `VolumesReady` and `NetworkInterfacesReady`, each with its cause.

    With a probe there is also `GuestReady`, and after a change of hardware `HardwareApplied`.
    """
    network_interfaces: list[NicStatus] = []
    """The listed NICs, and those that the guest has yet to let go of."""
    volumes: list[VolumeEntryStatus] = []
    """The listed disks, and those that the guest has yet to let go of."""

    @property
    def vm_id(self) -> str:
        """Without its runtime's name. Empty until it has a VM."""
        return self.machine_id.rpartition("/")[2]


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
    f"each, has(each.reason) && each.reason == '{MachineReason.POOL_NOT_FOUND}')"
    " || has(self.spec.machinePoolRef) && has(self.spec.machinePoolRef.name)"
    " && has(oldSelf.status.conditions)"
    f" && oldSelf.status.conditions.filter(each, each.type == '{MOVING}')[?0].?message.orValue('')"
    f" == '{_TO_POOL}' + self.spec.machinePoolRef.name",
    "machinePoolRef can be set only once, unless the Machine says that its pool does not exist: "
    "`poollet migrate` moves it",
)
_SPEC_RULES = rule(
    _KEEPS_IMAGES, "a localDisk that has an image can't be removed, nor its image changed"
)


class Machine(Object, kw_only=True):
    """A virtual machine."""

    API_VERSION = _API_VERSION
    PLURAL = "machines"
    RULES = _KEEPS_POOL

    spec: Annotated[MachineSpec, _SPEC_RULES]
    """What the Machine is to be."""
    status: Annotated[MachineStatus, schema(default={})] = MachineStatus()
    """What the Machine is, as its pool's agent reports it."""

    @property
    def pool(self) -> str:
        return self.spec.machine_pool_ref.name if self.spec.machine_pool_ref else ""

    @property
    def local_disks(self) -> list[str]:
        return [each.name for each in self.spec.volumes if each.local_disk or each.empty_disk]

    @property
    def next_pool(self) -> str:
        """The pool to which the controller hands it over, until that one's agent has it."""
        moving = find(self.status.conditions, MOVING)
        return moving.message.removeprefix(_TO_POOL) if moving else ""

    def is_moving_for(self, reason: MachineReason) -> bool:
        moving = find(self.status.conditions, MOVING)
        return moving is not None and moving.reason == reason

    @property
    def ready(self) -> Condition:
        """Its condition `Ready`, which is empty until someone has reported one."""
        return find(self.status.conditions, keys.READY) or Condition(type=keys.READY, status="")

    @property
    def is_current(self) -> bool:
        """Whether its status speaks of its present spec."""
        return self.status.observed_generation >= self.metadata.generation

    @property
    def has_its_power(self) -> bool:
        wanted = "Shutdown" if self.spec.power == "Off" else "Running"
        return self.is_current and self.status.state == wanted

    @property
    def is_off(self) -> bool:
        """Or it has no VM."""
        has_stopped = self.status.state == "Shutdown" or not self.status.machine_id
        return not self.pool or (self.is_current and has_stopped)

    @property
    def is_being_handed_away(self) -> bool:
        return self.next_pool not in ("", self.pool)

    @property
    def is_ready(self) -> bool:
        """Running and, if it has a probe, `GuestReady`."""
        probed = find(self.status.conditions, keys.GUEST_READY)
        return self.status.state == "Running" and (not probed or probed.status == "True")

    def tolerates(self, taint: Taint) -> bool:
        if taint.key == CORDON:
            return False
        return any(each.tolerates(taint) for each in self.spec.tolerations)

    def object_name(self, entry: NicEntry | VolumeEntry) -> str:
        """Of the NetworkInterface or Volume behind an entry. A local disk has none."""
        if entry.ephemeral:
            return f"{self.name}-{entry.name}"
        ref = entry.volume_ref if isinstance(entry, VolumeEntry) else entry.network_interface_ref
        return ref.name if ref else ""


class MachinePoolSpec(Part):
    """A pool's ID and taints."""

    provider_id: str = field(default="", name="providerID")
    """What provides the pool. The agent sets it, by default to poollet://NAME."""
    taints: list[Taint] = []
    """They keep away the Machines that do not tolerate them."""


ADDRESS_TYPES = ("Hostname", "InternalDNS", "InternalIP", "ExternalDNS", "ExternalIP")


class PoolAddress(Part):
    """One address of a host."""

    type: Annotated[str, one_of(*ADDRESS_TYPES)]
    """What kind of address it is."""
    address: str
    """The IP address or the name."""


class DaemonEndpoint(Part):
    """Where a daemon listens."""

    port: int = 0
    """The port on which the agent serves HTTPS."""


class DaemonEndpoints(Part):
    """Where a pool's agent listens."""

    machinepoollet_endpoint: DaemonEndpoint = DaemonEndpoint()
    """Where the agent serves consoles."""


class MachinePoolStatus(Part):
    """A host's health, addresses and capacity."""

    state: Annotated[str, one_of("Ready", "Pending", "Error", "Offline")] = ""
    """`Error` means that its runtime is away, and `Offline` that its agent is silent."""
    conditions: list[TrackedCondition] = []
    """`Ready`, which is True while the pool can take Machines."""
    available_machine_classes: list[Ref] = []
    """The MachineClasses that the host can run."""
    addresses: list[PoolAddress] = []
    """Where the host is reached."""
    daemon_endpoints: DaemonEndpoints = DaemonEndpoints()
    """The host's ports."""
    capacity: dict[str, Quantity] = {}
    """For each `class/machine.NAME`, how many such Machines fit on the empty host."""
    allocatable: dict[str, Quantity] = {}
    """For each `class/machine.NAME`, how many more such Machines fit now."""


class MachinePool(Object):
    """A host that runs Machines."""

    API_VERSION = _API_VERSION
    PLURAL = "machinepools"
    NAMESPACED = False

    spec: MachinePoolSpec = MachinePoolSpec()
    """What the pool is to be."""
    status: MachinePoolStatus = MachinePoolStatus()
    """What the host has, as its agent reports it."""

    @property
    def is_silent(self) -> bool:
        """Whether the controller has found that its Lease has lapsed."""
        ready = find(self.status.conditions, keys.READY)
        return ready is not None and ready.status == "Unknown"

    @property
    def has_our_runtime(self) -> bool:
        """Only that reports a limit on migrations."""
        return self.max_migrations > 0

    @property
    def max_migrations(self) -> int:
        """0 for one whose runtime is not ours, and can neither migrate nor take over."""
        reported = self.metadata.annotations.get(MAX_MIGRATIONS, "")
        return int(reported) if reported.isdecimal() and len(reported) < 9 else 0

    @property
    def is_cordoned(self) -> bool:
        return any(taint.key == CORDON for taint in self.spec.taints)

    def cordon_patch(self, *, is_cordoned: bool) -> dict[str, Any]:
        taints = [taint for taint in self.spec.taints if taint.key != CORDON]
        if is_cordoned:
            taints.append(Taint(key=CORDON, effect="NoSchedule"))
        return {"spec": {"taints": taints or None}}

    def may_have(self, imported_image: str) -> bool:
        """A pool that does not tell its images may have any."""
        is_told = IMPORTED_IMAGES in self.metadata.annotations
        return not is_told or imported_image in self.imported_images

    @property
    def imported_images(self) -> list[str]:
        return list(filter(None, self.metadata.annotations.get(IMPORTED_IMAGES, "").split(",")))

    @property
    def architecture(self) -> str:
        """Empty for one that does not tell it, and gets no image from another host."""
        return self.metadata.annotations.get(ARCHITECTURE, "")

    @property
    def endpoint(self) -> Endpoint:
        """It needs an address. An IP first, as a host's name often means nothing elsewhere."""
        best = min(self.status.addresses, key=lambda each: not each.type.endswith("IP"))
        return Endpoint(best.address, self.status.daemon_endpoints.machinepoollet_endpoint.port)
