"""Serves VolumePools, Volumes and VolumeSnapshots from Ceph. Without such a pool, it is idle."""

from poollet.controller.framework.cluster import Cluster
from poollet.controller.storage.pools import Pools
from poollet.controller.storage.snapshots import VolumeSnapshots
from poollet.controller.storage.volumes import Volumes
from poollet.images.options import ImageOptions


def serve_storage(cluster: Cluster, images: ImageOptions) -> None:
    pools = Pools(cluster)
    Volumes(cluster, pools, images)
    VolumeSnapshots(cluster, pools)
