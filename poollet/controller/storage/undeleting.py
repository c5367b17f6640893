"""Gives a new Volume the image of one that was deleted in its namespace."""

from poollet.api.compute import Machine
from poollet.api.storage import UNDELETES_IMAGE, Volume
from poollet.base.errors import Waiting
from poollet.ceph.pool import CephPool
from poollet.controller.storage.making import LUKS_HEADER
from poollet.controller.storage.place import Place
from poollet.controller.storage.sources import Unusable, size_of
from poollet.kube.client import Kube, Scope


def former_place(volume: Volume) -> Place | None:
    if UNDELETES_IMAGE not in volume.metadata.annotations:
        return None
    place = Place.parse(volume.metadata.annotations[UNDELETES_IMAGE])
    if not (place and place.is_of_volume):
        raise Unusable(f"{UNDELETES_IMAGE} must be the volumeID of a deleted Volume")
    return place


async def require_free(kube: Kube, ceph: CephPool, volume: Volume, place: Place) -> None:
    """It comes before the place is written down, by which a deletion would take the image."""
    if not await ceph.was_deleted_in(place.image, volume.key.namespace):
        raise Unusable(f"Ceph has no image {place.image} that was deleted in this namespace")
    others, _ = await kube.list(Volume, Scope(volume.key.namespace))
    for other in others:
        if other.status.volume_id == str(place):
            raise Waiting(f"{other} has that image")


async def bring_back(ceph: CephPool, volume: Volume, place: Place) -> int:
    """Gives its size."""
    await ceph.bring_back(place.image)
    size = size_of(volume)
    if await ceph.image(place.image).size() > size + (
        2 * LUKS_HEADER if volume.spec.encryption else 0
    ):
        raise Unusable("it is smaller than the Volume that was deleted")
    return size


def wants_image_of(machine: Machine | None, deleted: Volume) -> bool:
    """Whether it is the undeleted Machine of a VM that has had that image all along."""
    if not machine or deleted.is_controlled_by(machine):
        return False
    templates = (each.ephemeral.volume_template for each in machine.spec.volumes if each.ephemeral)
    wanted = (each.metadata.annotations.get(UNDELETES_IMAGE) for each in templates if each)
    return deleted.status.volume_id in wanted
