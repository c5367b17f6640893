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


class OSImage(Part):
    image: str = ""
    architecture: str | None = None


class DataSource(Part):
    volume_snapshot_ref: Ref | None = None
    os_image: OSImage | None = None


class VolumeSpec(Part):
    volume_class_ref: Ref | None = None
    volume_pool_ref: Ref | None = None
    volume_pool_selector: dict[str, str] = {}
    claim_ref: Claim | None = None
    unclaimable: bool = False
    resources: dict[str, Quantity] = {}
    tolerations: list[Toleration] = []
    encryption: Encryption | None = None
    data_source: DataSource = DataSource()


class Access(Part):
    driver: str
    handle: str
    volume_attributes: dict[str, str] = {}
    secret_ref: Ref | None = None


class VolumeStatus(Part):
    volume_id: str = field(default="", name="volumeID")
    state: Annotated[str, one_of("Pending", "Available", "Error")] = ""
    last_state_transition_time: Time | None = None
    access: Access | None = None
    conditions: list[TrackedCondition] = []
    resources: dict[str, Quantity] = {}


class Volume(Object):
    """A remote disk, which one Machine at a time can claim."""

    API_VERSION, PLURAL = "storage.ironcore.dev/v1alpha1", "volumes"

    spec: VolumeSpec = VolumeSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def claim(self) -> Claim | None:
        return self.spec.claim_ref

    def claim_patch(self, pool: str | None, claim: Claim | None) -> dict[str, Any]:
        return {"metadata": {"labels": {POOL_LABEL: pool}}, "spec": {"claimRef": claim}}


class VolumeTemplate(Part):
    metadata: TemplateMeta = TemplateMeta()
    spec: VolumeSpec = VolumeSpec()
