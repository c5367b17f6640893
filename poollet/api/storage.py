"""storage.ironcore.dev"""

from typing import Annotated, Any

from msgspec import field

from poollet.api.conditions import TrackedCondition
from poollet.api.meta import (
    POOL_LABEL,
    Claim,
    Object,
    Part,
    Ref,
    TemplateMeta,
    Time,
    Toleration,
    one_of,
)
from poollet.api.quantity import Quantity


class Encryption(Part):
    secret_ref: Ref
    """The Secret whose `encryptionKey` opens the volume as LUKS2."""


class OSImage(Part):
    image: str = ""
    """The image's name."""
    architecture: str | None = None
    """The CPU architecture to take from the image."""


class DataSource(Part):
    volume_snapshot_ref: Ref | None = None
    """A VolumeSnapshot to start from."""
    os_image: OSImage | None = None
    """An image to start from."""


class VolumeSpec(Part):
    volume_class_ref: Ref | None = None
    """The kind of storage. It is for the storage provider; poollet provisions none."""
    volume_pool_ref: Ref | None = None
    """The pool that is to hold the volume. It is for the storage provider."""
    volume_pool_selector: dict[str, str] = {}
    """Labels that such a pool must have. It is for the storage provider."""
    claim_ref: Claim | None = None
    """The Machine that has claimed the Volume. The agent writes it."""
    unclaimable: bool = False
    """Keeps any Machine from claiming the Volume."""
    resources: dict[str, Quantity] = {}
    """The size that is asked for, as `storage`. It counts if the status has none."""
    tolerations: list[Toleration] = []
    """The taints of volume pools that it puts up with. They are for the storage provider."""
    encryption: Encryption | None = None
    """Says that the volume is encrypted."""
    data_source: DataSource = DataSource()
    """What the volume is filled with at first. It is for the storage provider."""


class Access(Part):
    driver: str
    """The volume driver that attaches it, such as `ceph`."""
    handle: str
    """A name for the volume that stays the same. A new one replugs the disk."""
    volume_attributes: dict[str, str] = {}
    """What the driver needs. For `ceph`: `monitors`, and `image` as POOL/NAME."""
    secret_ref: Ref | None = None
    """The Secret with the driver's keys. For `ceph`: `userID` and `userKey`."""


class VolumeStatus(Part):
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

    API_VERSION = "storage.ironcore.dev/v1alpha1"
    PLURAL = "volumes"

    spec: VolumeSpec = VolumeSpec()
    """The storage that is asked for."""
    status: VolumeStatus = VolumeStatus()
    """The storage that there is. A storage provider writes it, or the operator does."""

    @property
    def claim(self) -> Claim | None:
        return self.spec.claim_ref

    def claim_patch(self, pool: str | None, claim: Claim | None) -> dict[str, Any]:
        return {"metadata": {"labels": {POOL_LABEL: pool}}, "spec": {"claimRef": claim}}


class VolumeTemplate(Part):
    metadata: TemplateMeta = TemplateMeta()
    """The Volume's labels and annotations."""
    spec: VolumeSpec = VolumeSpec()
    """The Volume's spec."""
