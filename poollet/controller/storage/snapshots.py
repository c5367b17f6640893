"""A VolumeSnapshot is an image of its own, cloned from its Volume, so that it outlives that."""

from msgspec.structs import replace

from poollet.api.meta import Key, timestamp
from poollet.api.storage import Volume, VolumeSnapshot
from poollet.base.errors import Stale, Transient, describe
from poollet.ceph.image import snapshot_name
from poollet.controller.framework.cluster import Cluster
from poollet.controller.storage.place import BASE, FINALIZER, Place
from poollet.controller.storage.pools import Pools
from poollet.kube.errors import ApiError
from poollet.kube.writes import set_finalizer, write_status

_LOOK_AGAIN = 3.0  # seconds


class VolumeSnapshots:
    """The controller of VolumeSnapshots."""

    def __init__(self, cluster: Cluster, pools: Pools) -> None:
        self._kube = cluster.kube
        self._events = cluster.events
        self._pools = pools
        self._reported: dict[Key, str] = {}
        cluster.for_kind(VolumeSnapshot, "volumesnapshot", self._reconcile, workers=4)

    async def _reconcile(self, snapshot: VolumeSnapshot) -> float | None:
        key = snapshot.key
        reported = self._reported.pop(key, "")
        place = Place.parse(snapshot.status.snapshot_id)
        is_anothers = snapshot.status.snapshot_id and not place
        try:
            if snapshot.deleting:
                await self._delete(snapshot, place)
            elif snapshot.status.state in ("", "Pending") and not is_anothers:
                await self._take(snapshot)
        except (Stale, ApiError):
            raise
        except Transient as error:
            self._reported[key] = describe(error)
            if self._reported[key] != reported:  # its status has no field for it
                self._events.record(snapshot, "NotReady", self._reported[key], warning=True)
            return _LOOK_AGAIN
        return None

    async def _take(self, snapshot: VolumeSnapshot) -> None:
        key = snapshot.neighbour(snapshot.spec.volume_ref.name)
        volume = await self._kube.get(Volume, key)
        if not volume or volume.deleting:
            if self._pools.ours:
                await self._enter(snapshot, "Failed")
            raise Transient(f"there is no Volume {key}")
        source = Place.parse(volume.status.volume_id)
        if not (source and volume.status.access):
            raise Transient(f"{volume} has no image that the controller has made")

        place = Place.for_new(snapshot, source.pool)
        snapshot = await set_finalizer(self._kube, snapshot, FINALIZER, held=True)
        status = replace(snapshot.status, snapshot_id=str(place), state="Pending")
        snapshot = await write_status(self._kube, snapshot, status)

        ceph = await self._pools.ceph_of(place.pool)
        image = ceph.image(source.image)
        instant = snapshot_name(snapshot.uid)
        if not await ceph.has(place.image):
            await image.require_snapshot(instant)
            async with ceph.drafting(place.image) as draft:
                await ceph.clone(image, instant, draft)
                await draft.add_snapshot(BASE)
        await image.remove_snapshot(instant)
        await self._enter(snapshot, "Ready", size=volume.status.resources["storage"])

    async def _delete(self, snapshot: VolumeSnapshot, place: Place | None) -> None:
        if place:
            await self._pools.discard(snapshot, place)
        await set_finalizer(self._kube, snapshot, FINALIZER, held=False)

    async def _enter(
        self, snapshot: VolumeSnapshot, state: str, size: str | int | None = None
    ) -> None:
        status = replace(
            snapshot.status, state=state, size=size, last_state_transition_time=timestamp()
        )
        await write_status(self._kube, snapshot, status)
