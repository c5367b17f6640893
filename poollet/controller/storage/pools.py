"""The VolumePools that are in Ceph: their status, their trash, and which one a Volume gets."""

import asyncio
import contextlib

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.core import Secret
from poollet.api.meta import Key, Ref, timestamp
from poollet.api.quantity import whole
from poollet.api.reasons import VolumeReason
from poollet.api.snapshots import VERIFIES
from poollet.api.storage import (
    CEPH_PROVIDER,
    TRASH_SECONDS,
    VOLUME_CLASS_PREFIX,
    VOLUME_CLASSES,
    Volume,
    VolumeClass,
    VolumePool,
    VolumeSnapshot,
)
from poollet.base.errors import Lasting, Stale, Transient, describe
from poollet.ceph.pool import Capacity, CephPool
from poollet.controller.framework.builder import is_no_status_write
from poollet.controller.framework.cluster import Cluster
from poollet.controller.storage.place import Place
from poollet.kube.kinds import is_kind_going
from poollet.kube.writes import write_status

_A_WEEK = 7 * 86400
_GIBIBYTE = 1 << 30  # capacity is reported in these, so that a guest's writes cause few to the API
# In seconds.
_LOOK_EVERY = 60.0
_LOOK_WHILE_AWAY = 5.0


class KindGoing(Lasting):
    """The kind's CRD is being deleted, which must delete no data."""


class Pools:
    """The controller of VolumePools."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._emptying: dict[Key, asyncio.Task[None]] = {}
        self._pools = cluster.watch(VolumePool)
        self.classes = cluster.watch(VolumeClass)
        cluster.for_kind(VolumePool, "volumepool", self._reconcile, is_no_status_write).watches(
            VolumeClass, lambda _: [pool.key for pool in self.ours]
        )

    @property
    def ours(self) -> list[VolumePool]:
        return [each for each in self._pools.objects.values() if each.is_served_by_controller]

    def choose_for(self, volume: Volume) -> str:
        """The one with the most free space, if any fits."""
        class_key = VOLUME_CLASS_PREFIX + volume.class_name
        fitting = [pool for pool in self.ours if _fits(volume, pool)]
        fitting.sort(
            key=lambda pool: (-whole(pool.status.allocatable.get(class_key, 0)), pool.name)
        )
        return fitting[0].name if fitting else ""

    async def ceph_of(self, name: str) -> CephPool:
        key = Key.parse(self._pool(name).spec.provider_id.removeprefix(CEPH_PROVIDER))
        if not key.namespace or "/" in key.namespace:
            raise Lasting(f"the providerID of VolumePool {name} is not ceph://NAMESPACE/SECRET")
        secret = await self._kube.get(Secret, key)
        if not secret:
            raise Transient(f"the Secret of VolumePool {name} does not exist")
        return CephPool.of(secret.data)

    async def discard(self, subject: Volume | VolumeSnapshot, place: Place) -> None:
        """The one way by which an image goes. The API itself must confirm the deletion."""
        live = await self._kube.get(type(subject), subject.key)
        if live != subject or not subject.deleting:
            raise Stale("its deletion is not confirmed")
        if await is_kind_going(self._kube, type(subject)):
            raise KindGoing("its CRD is being deleted, so its image stays")
        ceph = await self.ceph_of(place.pool)
        is_throw_away = VERIFIES in subject.metadata.annotations
        await ceph.discard(place.image, 0 if is_throw_away else _trash_time(self._pool(place.pool)))

    def _pool(self, name: str) -> VolumePool:
        pool = self._pools.get(Key("", name))
        if not (pool and pool.is_served_by_controller):
            raise Transient(f"there is no VolumePool {name} in Ceph")
        return pool

    async def _reconcile(self, pool: VolumePool) -> float | None:
        key = pool.key
        if not pool.is_served_by_controller:
            return None
        try:
            _trash_time(pool)
            ceph = await self.ceph_of(pool.name)
            capacity = await ceph.capacity()
        except Transient as error:
            await self._report(pool, None, describe(error))
            return _LOOK_WHILE_AWAY
        await self._report(pool, capacity, "Ceph answers")
        if key not in self._emptying:  # in the background, since a large image takes hours
            self._emptying[key] = asyncio.create_task(_empty_trash(ceph))
            self._emptying[key].add_done_callback(lambda _: self._emptying.pop(key))
        return _LOOK_EVERY

    async def _report(self, pool: VolumePool, capacity: Capacity | None, message: str) -> None:
        reason = VolumeReason.SERVED if capacity else VolumeReason.CEPH_AWAY
        ready = conditions.tracked(pool, READY, bool(capacity), reason, message)
        names = self._classes_in(pool)
        status = replace(
            pool.status,
            state="Available" if capacity else "Unavailable",
            conditions=conditions.merged(pool.status.conditions, [ready], timestamp()),
            available_volume_classes=[Ref(name=name) for name in names],
        )
        if capacity and capacity.total:  # Ceph knows it only while its manager runs
            status = replace(
                status,
                capacity=_for_each(names, capacity.total),
                allocatable=_for_each(names, capacity.free),
            )
        await write_status(self._kube, pool, status)

    def _classes_in(self, pool: VolumePool) -> list[str]:
        listed = pool.metadata.annotations.get(VOLUME_CLASSES, "").replace(",", " ").split()
        names = sorted(key.name for key in self.classes.objects)
        return [name for name in names if name in listed or not listed]


def _serves(pool: VolumePool, class_name: str) -> bool:
    return Ref(name=class_name) in pool.status.available_volume_classes


def _fits(volume: Volume, pool: VolumePool) -> bool:
    if pool.status.state != "Available" or pool.deleting or not _serves(pool, volume.class_name):
        return False
    if volume.pool:
        return pool.name == volume.pool
    tolerations = volume.spec.tolerations
    return volume.spec.volume_pool_selector.items() <= pool.metadata.labels.items() and all(
        any(each.tolerates(taint) for each in tolerations) for taint in pool.spec.taints
    )


def _trash_time(pool: VolumePool) -> int:
    text = pool.metadata.annotations.get(TRASH_SECONDS, str(_A_WEEK)).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise Lasting(f"its annotation {TRASH_SECONDS} is no number of seconds")
    return int(text)


def _for_each(class_names: list[str], size: int) -> dict[str, str | int]:
    return {VOLUME_CLASS_PREFIX + name: f"{size // _GIBIBYTE}Gi" for name in class_names}


async def _empty_trash(ceph: CephPool) -> None:
    with contextlib.suppress(Transient):  # the pool's status tells if Ceph is away
        await ceph.empty_trash()
