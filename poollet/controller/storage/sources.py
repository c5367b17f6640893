"""What a new Volume is to be, and what it starts from. It changes nothing."""

import re
from typing import NamedTuple

from iri.images import ImageName, is_shared, parse_image
from poollet.api.core import Namespace, Secret
from poollet.api.meta import Key
from poollet.api.quantity import whole
from poollet.api.storage import CLONE_OF, Volume, VolumeSnapshot
from poollet.api.tenants import is_tenant, shared_images
from poollet.base.errors import Transient
from poollet.base.text import quantity
from poollet.ceph.image import snapshot_name
from poollet.controller.storage.place import BASE, Place
from poollet.images.options import ARCHITECTURE
from poollet.kube.client import Kube

_LARGEST = 1 << 50
_SECTOR = 512


class Unusable(Transient):
    """The Volume asks for what can't be had. Ceph is fine."""


class Parent(NamedTuple):
    """The snapshot of an image that a Volume is cloned from."""

    place: Place
    snapshot: str
    size: int = 0  # of its Volume, if that is known


class Recipe(NamedTuple):
    """A new Volume's size, passphrase and source."""

    size: int
    passphrase: bytes | None
    source: Parent | ImageName | None
    tenant: str = ""  # if its image is not shared with that one

    def __repr__(self) -> str:
        return f"Recipe({self.size})"


async def recipe_for(kube: Kube, volume: Volume) -> Recipe:
    size = size_of(volume)
    source = await _source_of(kube, volume)
    if isinstance(source, Parent) and size < source.size:
        raise Unusable(f"it is smaller than the {quantity(source.size)} of its snapshot")
    tenant = ""
    if source and not isinstance(source, Parent):
        namespace = await kube.get(Namespace, Key("", volume.key.namespace))
        if not namespace or (
            is_tenant(namespace) and not is_shared(source, shared_images(namespace))
        ):
            tenant = volume.key.namespace
    return Recipe(size, await _passphrase_of(kube, volume), source, tenant)


def size_of(volume: Volume) -> int:
    try:
        size = whole(volume.spec.resources.get("storage", 0))
    except ValueError as error:
        raise Unusable(f"its size {error}") from None
    if not 1 << 20 <= size <= _LARGEST:
        raise Unusable("its resources.storage must be from 1Mi to 1Pi")
    return -(-size // _SECTOR) * _SECTOR


async def _passphrase_of(kube: Kube, volume: Volume) -> bytes | None:
    if not volume.spec.encryption:
        return None
    key = volume.neighbour(volume.spec.encryption.secret_ref.name)
    secret = await kube.get(Secret, key)
    if not (secret and secret.data.get("encryptionKey")):
        raise Unusable(f"there is no Secret {key} with an encryptionKey")
    return secret.data["encryptionKey"]


async def _source_of(kube: Kube, volume: Volume) -> Parent | ImageName | None:
    asked = volume.spec.data_source
    clone_of = volume.metadata.annotations.get(CLONE_OF)
    if sum(map(bool, (asked.os_image, asked.volume_snapshot_ref, clone_of))) > 1:
        raise Unusable("it names more than one source")
    if clone_of:
        return await _part_of_machine_snapshot(kube, volume, clone_of)
    if asked.volume_snapshot_ref:
        key = volume.neighbour(asked.volume_snapshot_ref.name)
        snapshot = await kube.get(VolumeSnapshot, key)
        place = Place.parse(snapshot.status.snapshot_id) if snapshot else None
        if not (snapshot and place and snapshot.status.state == "Ready") or snapshot.deleting:
            raise Unusable(f"there is no VolumeSnapshot {key} that is Ready")
        return Parent(place, BASE, whole(snapshot.status.size or 0))
    if asked.os_image:
        if asked.os_image.architecture not in (None, "", ARCHITECTURE):
            raise Unusable(f"the controller pulls images only for {ARCHITECTURE}")
        try:
            return parse_image(asked.os_image.image)
        except Transient as error:
            raise Unusable(str(error)) from None
    return None


async def _part_of_machine_snapshot(kube: Kube, volume: Volume, clone_of: str) -> Parent:
    name, _, snapshot_id = clone_of.partition("@")
    source = await kube.get(Volume, volume.neighbour(name))
    place = Place.parse(source.status.volume_id) if source else None
    if not (place and re.fullmatch("[-0-9a-f]{36}", snapshot_id)):
        raise Unusable(f"{CLONE_OF} must be VOLUME@UID, with a Volume that the controller serves")
    return Parent(place, snapshot_name(snapshot_id))
