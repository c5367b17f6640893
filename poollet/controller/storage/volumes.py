"""A Volume's path through the controller: it gets a pool, an image, a key and its limits."""

import asyncio
import contextlib

import structlog
from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import Machine
from poollet.api.core import Secret
from poollet.api.meta import Key, Ref, timestamp
from poollet.api.quantity import exactly, whole
from poollet.api.reasons import VolumeReason
from poollet.api.storage import Access, Volume, VolumeClass, VolumePool, VolumeStatus
from poollet.base.errors import Stale, Transient, Waiting, describe
from poollet.base.tasks import cancel
from poollet.base.text import quantity
from poollet.ceph.image import RbdImage
from poollet.ceph.pool import CephPool
from poollet.controller.framework.builder import is_no_status_write
from poollet.controller.framework.cluster import Cluster
from poollet.controller.storage import undeleting
from poollet.controller.storage.making import Maker, is_encrypted, stored_size
from poollet.controller.storage.place import FINALIZER, Place
from poollet.controller.storage.pools import KindGoing, Pools
from poollet.controller.storage.sources import Parent, Unusable, recipe_for, size_of
from poollet.images.options import ImageOptions
from poollet.kube.client import named
from poollet.kube.errors import ApiError, Conflict, Denied, NotServed
from poollet.kube.informer import Change
from poollet.kube.kinds import is_kind_going
from poollet.kube.writes import set_finalizer, write_status

log = structlog.get_logger()

# By a class's capability, the setting that librbd reads from an image's metadata.
_LIMITS = {"iops": "conf_rbd_qos_iops_limit", "tps": "conf_rbd_qos_bps_limit"}
_REASONS = {
    Unusable: VolumeReason.NOT_MADE,
    KindGoing: VolumeReason.KIND_DELETED,
    Waiting: VolumeReason.IN_USE,
}
_LOOK_AGAIN = 5.0  # seconds


class Volumes:
    """The controller of Volumes."""

    def __init__(self, cluster: Cluster, pools: Pools, images: ImageOptions) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._pools = pools
        self._maker = Maker(images)
        self._making: dict[str, asyncio.Task[int]] = {}  # by UID
        self._undeleting = asyncio.Lock()  # or two could get the same image
        self._limits_set: dict[str, dict[str, int]] = {}  # by UID
        self._volumes = cluster.watch(Volume, self._forget_if_gone)
        self._wake = (
            cluster.for_kind(Volume, "volume", self._reconcile, is_no_status_write, workers=4)
            .watches(VolumeClass, lambda _: self._volumes.objects)
            .watches(VolumePool, self._not_ready)
            .wake
        )

    async def _reconcile(self, volume: Volume) -> float | None:
        if not self._is_ours(volume):
            return None
        try:
            await self._advance(volume, Place.parse(volume.status.volume_id))
        except (Stale, ApiError):
            raise
        except Transient as error:
            reason = _REASONS.get(type(error), VolumeReason.CEPH_AWAY)
            volume = self._volumes.get(volume.key) or volume
            await self._report(volume, volume.status, reason, describe(error))
            return _LOOK_AGAIN
        return None

    def _is_ours(self, volume: Volume) -> bool:
        if volume.is_served_by_controller or FINALIZER in volume.metadata.finalizers:
            return True
        is_anothers = bool(volume.status.volume_id or volume.status.access)
        pools = [pool.name for pool in self._pools.ours]
        may_be_here = volume.pool in pools if volume.pool else bool(pools)
        return bool(volume.class_name) and may_be_here and not (is_anothers or volume.deleting)

    async def _advance(self, volume: Volume, place: Place | None) -> None:
        if volume.deleting:
            await self._delete(volume, place)
        elif not place:
            await self._choose_place(volume)
        elif not volume.status.access:
            await self._make(volume, place)
        else:
            await self._keep(volume, place)

    async def _choose_place(self, volume: Volume) -> None:
        """It is written down before Ceph is touched, so that a deletion finds the image."""
        if former := undeleting.former_place(volume):
            ceph = await self._pools.ceph_of(former.pool)
            async with self._undeleting:
                await undeleting.require_free(self._kube, ceph, volume, former)
                await self._write_place(volume, former)
            return
        source = (await recipe_for(self._kube, volume)).source
        if isinstance(source, Parent) and volume.pool not in ("", source.place.pool):
            raise Unusable(f"its snapshot is in VolumePool {source.place.pool}")
        wanted = volume
        if isinstance(source, Parent):
            spec = replace(volume.spec, volume_pool_ref=Ref(name=source.place.pool))
            wanted = replace(volume, spec=spec)
        pool = self._pools.choose_for(wanted)
        if not pool:
            why = f"no VolumePool that is Available fits it and serves {volume.class_name}"
            if not self._class_of(volume):
                why = f"there is no VolumeClass {volume.class_name}"
            await self._report(volume, volume.status, VolumeReason.NO_POOL, why)
            return
        await self._write_place(volume, Place.for_new(volume, pool))

    async def _write_place(self, volume: Volume, place: Place) -> None:
        volume = await set_finalizer(self._kube, volume, FINALIZER, held=True)
        volume = await self._kube.patch(volume, {"spec": {"volumePoolRef": {"name": place.pool}}})
        status = replace(volume.status, volume_id=str(place))
        await self._report(
            volume, status, VolumeReason.BEING_MADE, "its image in Ceph is being made"
        )
        self._wake(volume.key)

    async def _make(self, volume: Volume, place: Place) -> None:
        """In the background, since an image may take hours to come."""
        making = self._making.get(volume.uid)
        if not making:
            making = self._making[volume.uid] = asyncio.create_task(self._make_image(volume, place))
            making.add_done_callback(lambda _: self._wake(volume.key))
        if not making.done():
            return
        size = self._making.pop(volume.uid).result()

        ceph = await self._pools.ceph_of(place.pool)
        await self._set_limits(volume, ceph.image(place.image))
        status = replace(
            volume.status,
            access=await self._give_access(volume, ceph, place),
            resources={"storage": exactly(size)},
        )
        await self._report(volume, status, VolumeReason.SERVED, "")
        log.info("its image is made", image=place.image)
        self._wake(volume.key)  # it may have changed meanwhile

    async def _make_image(self, volume: Volume, place: Place) -> int:
        """Gives its size."""
        ceph = await self._pools.ceph_of(place.pool)
        if place.handle != volume.uid:
            return await undeleting.bring_back(ceph, volume, place)
        recipe = await recipe_for(self._kube, volume)
        await self._maker.make(ceph, place.image, recipe)
        return recipe.size

    async def _give_access(self, volume: Volume, ceph: CephPool, place: Place) -> Access:
        key = volume.neighbour(f"{volume.name[:200].rstrip('.-')}-ceph-{volume.uid[:8]}")
        data = {"userID": place.image.encode(), "userKey": await ceph.key_for(place.image)}
        owner = replace(volume.as_controller(), block_owner_deletion=False)
        try:
            with contextlib.suppress(Conflict):
                await self._kube.create(
                    Secret(metadata=named(key, owner_references=[owner]), data=data)
                )
        except Denied as error:
            raise Unusable(f"the Secret for its key can't be made: {error}") from None
        return Access(
            driver="ceph",
            handle=place.handle,
            volume_attributes={
                "monitors": ceph.client.monitor_list,
                "image": ceph.image(place.image).name,
            },
            secret_ref=Ref(name=key.name),
        )

    async def _keep(self, volume: Volume, place: Place) -> None:
        """Ceph is asked only for a change. An image that is missing is never made anew."""
        assert volume.status.access
        status = volume.status
        ceph = await self._pools.ceph_of(place.pool)
        image = ceph.image(place.image)
        await self._set_limits(volume, image)
        attributes = volume.status.access.volume_attributes | {"monitors": ceph.client.monitor_list}
        status = replace(status, access=replace(volume.status.access, volume_attributes=attributes))

        size = size_of(volume)
        if why := self._why_not_changed(volume, place, size):
            await self._report(volume, status, VolumeReason.NOT_CHANGED, why)
            return
        if size > whole(status.resources["storage"]):
            await image.grow(stored_size(size, is_encrypted=await is_encrypted(image)))
            status = replace(status, resources={"storage": exactly(size)})
        await self._report(volume, status, VolumeReason.SERVED, "")

    def _why_not_changed(self, volume: Volume, place: Place, size: int) -> str:
        present = whole(volume.status.resources["storage"])
        volume_class = self._class_of(volume)
        if volume.pool not in ("", place.pool):
            return f"it stays in VolumePool {place.pool}"
        if not volume_class:
            return f"it stays as it is, since there is no VolumeClass {volume.class_name}"
        if size < present:
            return f"it stays at {quantity(present)}, since a disk can't shrink"
        if size > present and volume_class.resize_policy != "ExpandOnly":
            return f"it stays at {quantity(present)}, since {volume_class} is not ExpandOnly"
        return ""

    async def _set_limits(self, volume: Volume, image: RbdImage) -> None:
        volume_class = self._class_of(volume)
        if not volume_class:
            return
        limits = {
            key: whole(volume_class.capabilities.get(name, 0)) for name, key in _LIMITS.items()
        }
        if limits != self._limits_set.get(volume.uid):
            notes = await image.notes()
            for key, limit in limits.items():
                if notes.get(key, "0") != str(limit):
                    await image.set_note(key, str(limit))
            self._limits_set[volume.uid] = limits

    async def _delete(self, volume: Volume, place: Place | None) -> None:
        keeps_image = await self._keeps_image(volume)
        if volume.claim and not keeps_image:
            raise Waiting(f"Machine {volume.claim.name} claims it")
        await self._stop_making(volume.uid)
        if place:
            ceph = await self._pools.ceph_of(place.pool)
            await ceph.note_namespace(place.image, volume.key.namespace)
            if not keeps_image:
                await self._pools.discard(volume, place)
                log.info("its image is in Ceph's trash", image=place.image)
        await set_finalizer(self._kube, volume, FINALIZER, held=False)

    async def _keeps_image(self, volume: Volume) -> bool:
        """Deleting a CRD stops no guest, and so takes no image from one."""
        if await is_kind_going(self._kube, Volume):
            return True
        if volume.claim:
            with contextlib.suppress(NotServed):
                machine = await self._kube.get(Machine, volume.neighbour(volume.claim.name))
                return undeleting.wants_image_of(machine, volume)
        return False

    async def _stop_making(self, uid: str) -> None:
        if making := self._making.pop(uid, None):
            cancel(making)
            await asyncio.gather(making, return_exceptions=True)

    async def _report(
        self, volume: Volume, status: VolumeStatus, reason: VolumeReason, message: str
    ) -> None:
        """A Volume that has its image stays Available, whatever else is amiss."""
        state = "Available" if status.access else "Pending"
        now = timestamp()
        ready = conditions.tracked(volume, READY, reason is VolumeReason.SERVED, reason, message)
        before = conditions.find(status.conditions, READY)
        status = replace(
            status,
            state=state,
            last_state_transition_time=status.last_state_transition_time
            if state == status.state
            else now,
            conditions=conditions.merged(status.conditions, [ready], now),
        )
        await write_status(self._kube, volume, status)
        is_problem = reason not in (
            VolumeReason.SERVED,
            VolumeReason.BEING_MADE,
            VolumeReason.IN_USE,
        )
        if is_problem and (not before or before.reason != reason):
            self._events.record(volume, reason, message, warning=True)

    def _class_of(self, volume: Volume) -> VolumeClass | None:
        return self._pools.classes.get(Key("", volume.class_name))

    def _forget_if_gone(self, change: Change[Volume]) -> None:
        if change.what != "present":
            self._limits_set.pop(change.subject.uid, None)
            if making := self._making.pop(change.subject.uid, None):
                cancel(making)

    def _not_ready(self, _: object) -> list[Key]:
        volumes = self._volumes.objects.values()
        return [v.key for v in volumes if not conditions.is_true(v.status.conditions, READY)]
