"""storage.ironcore.dev"""

from typing import Annotated, Any

from msgspec import field

from poollet.api.conditions import TrackedCondition
from poollet.api.meta import (
    IMMUTABLE,
    POOL_LABEL,
    READ_ONCE,
    Claim,
    Object,
    Part,
    Ref,
    Taint,
    TemplateMeta,
    Time,
    Toleration,
    one_of,
)
from poollet.api.quantity import Quantity

_API_VERSION = "storage.ironcore.dev/v1alpha1"

CEPH_PROVIDER = "ceph://"  # starts the provider ID of each VolumePool that the controller serves
VOLUME_CLASS_PREFIX = "class/volume."
# Annotations of such a pool.
VOLUME_CLASSES = "poollet.dev/volume-classes"  # the only ones that it serves, with commas
TRASH_SECONDS = "poollet.dev/trash-seconds"  # how long a deleted image can be brought back
# An annotation of a new Volume: VOLUME@UID, for that Volume's part of that MachineSnapshot.
CLONE_OF = "poollet.dev/clone-of"
# Another: the volumeID of a deleted Volume, whose image it gets.
UNDELETES_IMAGE = "poollet.dev/undeletes"


class Encryption(Part):
    """The Secret with a Volume's passphrase."""

    secret_ref: Ref
    """The Secret whose `encryptionKey` opens the volume as LUKS2."""


class OSImage(Part):
    """An image that a Volume starts from."""

    image: str = ""
    """The image's name."""
    architecture: str | None = None
    """The CPU architecture to take from the image."""


class DataSource(Part):
    """What a Volume starts from."""

    volume_snapshot_ref: Ref | None = None
    """A VolumeSnapshot to start from."""
    os_image: OSImage | None = None
    """An image to start from."""


class VolumeSpec(Part):
    """A Volume's class, size and source, and the Machine that has it."""

    volume_class_ref: Ref | None = None
    """The VolumeClass. Without one, no provider makes the volume."""
    volume_pool_ref: Ref | None = None
    """The VolumePool that is to hold the volume. Without one, the controller chooses."""
    volume_pool_selector: dict[str, str] = {}
    """Labels that a VolumePool must have to be chosen."""
    claim_ref: Claim | None = None
    """The Machine that has claimed the Volume. The agent writes it."""
    unclaimable: bool = False
    """Keeps any Machine from claiming the Volume."""
    resources: dict[str, Quantity] = {}
    """The size that is asked for, as `storage`. It counts if the status has none."""
    tolerations: list[Toleration] = []
    """The taints of VolumePools that it puts up with."""
    encryption: Encryption | None = None
    """Says that the volume is encrypted."""
    data_source: Annotated[DataSource, READ_ONCE] = DataSource()
    """What the volume is filled with at first."""

    def for_a_copy(self, size: Quantity, encryption: Encryption | None) -> "VolumeSpec":
        """That of an empty, unclaimed Volume which is placed as this one was."""
        return VolumeSpec(
            volume_class_ref=self.volume_class_ref,
            volume_pool_selector=self.volume_pool_selector,
            tolerations=self.tolerations,
            resources={"storage": size},
            encryption=encryption,
        )


class Access(Part):
    """How a host reaches a Volume."""

    driver: str
    """The volume driver that attaches it, such as `ceph`."""
    handle: str
    """A name for the volume that stays the same. A new one replugs the disk."""
    volume_attributes: dict[str, str] = {}
    """What the driver needs. For `ceph`: `monitors`, and `image` as POOL/NAME."""
    secret_ref: Ref | None = None
    """The Secret with the driver's keys. For `ceph`: `userID` and `userKey`."""


class VolumeStatus(Part):
    """A Volume's state, and how it is reached."""

    volume_id: str = field(default="", name="volumeID")
    """What the storage provider calls the volume."""
    state: Annotated[str, one_of("Pending", "Available", "Error")] = ""
    """It is attached only once it is `Available`."""
    last_state_transition_time: Time | None = None
    """When `state` last changed."""
    access: Access | None = None
    """How a host reaches the volume."""
    conditions: list[TrackedCondition] = []
    """What the storage provider has to say."""
    resources: dict[str, Quantity] = {}
    """The size that the volume has, as `storage`. The guest sees it grow."""


class Volume(Object):
    """A remote disk, which one Machine at a time can claim."""

    API_VERSION = _API_VERSION
    PLURAL = "volumes"

    spec: VolumeSpec = VolumeSpec()
    """The storage that is asked for."""
    status: VolumeStatus = VolumeStatus()
    """The storage that there is. The controller, another provider or the operator writes it."""

    @property
    def claim(self) -> Claim | None:
        return self.spec.claim_ref

    @property
    def class_name(self) -> str:
        return self.spec.volume_class_ref.name if self.spec.volume_class_ref else ""

    @property
    def pool(self) -> str:
        return self.spec.volume_pool_ref.name if self.spec.volume_pool_ref else ""

    @property
    def is_served_by_controller(self) -> bool:
        return self.status.volume_id.startswith(CEPH_PROVIDER)

    def claim_patch(self, pool: str | None, claim: Claim | None) -> dict[str, Any]:
        return {"metadata": {"labels": {POOL_LABEL: pool}}, "spec": {"claimRef": claim}}


class VolumeTemplate(Part):
    """What an ephemeral Volume is made from."""

    metadata: TemplateMeta = TemplateMeta()
    """The Volume's labels and annotations."""
    spec: VolumeSpec = VolumeSpec()
    """The Volume's spec."""


class VolumeClass(Object):
    """A kind of storage, with its limits."""

    API_VERSION = _API_VERSION
    PLURAL = "volumeclasses"
    NAMESPACED = False

    capabilities: dict[str, Quantity] = {}
    """The most that each Volume gets in a second: `iops` requests, and `tps` bytes."""
    resize_policy: Annotated[str, one_of("Static", "ExpandOnly")] = ""
    """Only with `ExpandOnly` can its Volumes grow."""


class VolumePoolSpec(Part):
    """A storage pool's ID and taints."""

    provider_id: str = field(default="", name="providerID")
    """With `ceph://NAMESPACE/SECRET`, the controller serves it from the Ceph in that Secret."""
    taints: list[Taint] = []
    """They keep away new Volumes that do not tolerate them."""


class VolumePoolStatus(Part):
    """A storage pool's health, classes and capacity."""

    state: Annotated[str, one_of("Available", "Pending", "Unavailable")] = ""
    """It gets new Volumes only while it is `Available`."""
    conditions: list[TrackedCondition] = []
    """`Ready`, which is True while Ceph answers."""
    available_volume_classes: list[Ref] = []
    """The VolumeClasses that it serves."""
    capacity: dict[str, Quantity] = {}
    """For each `class/volume.NAME`, the bytes that the empty pool holds."""
    allocatable: dict[str, Quantity] = {}
    """For each `class/volume.NAME`, the bytes that are free. A Volume takes only what it writes."""


class VolumePool(Object):
    """Storage that holds Volumes, such as a pool in Ceph."""

    API_VERSION = _API_VERSION
    PLURAL = "volumepools"
    NAMESPACED = False

    spec: VolumePoolSpec = VolumePoolSpec()
    """Who provides the pool."""
    status: VolumePoolStatus = VolumePoolStatus()
    """What it has."""

    @property
    def is_served_by_controller(self) -> bool:
        return self.spec.provider_id.startswith(CEPH_PROVIDER)


class VolumeSnapshotSpec(Part):
    """The Volume to take a snapshot of."""

    volume_ref: Annotated[Ref, IMMUTABLE]
    """The Volume, in the same namespace."""


class VolumeSnapshotStatus(Part):
    """A VolumeSnapshot's state and size."""

    snapshot_id: str = field(default="", name="snapshotID")
    """What the storage provider calls the snapshot."""
    state: Annotated[str, one_of("Pending", "Ready", "Failed")] = ""
    """Its events tell why it is not `Ready`."""
    last_state_transition_time: Time | None = None
    """When `state` last changed."""
    size: Quantity | None = None
    """The least size of a Volume that starts from it."""


class VolumeSnapshot(Object, kw_only=True):
    """One Volume at an instant, from which new Volumes can start. It outlives its Volume."""

    API_VERSION = _API_VERSION
    PLURAL = "volumesnapshots"

    spec: VolumeSnapshotSpec
    """What it is taken of."""
    status: VolumeSnapshotStatus = VolumeSnapshotStatus()
    """What it holds."""
