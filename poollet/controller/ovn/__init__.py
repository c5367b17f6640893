"""Serves the Networks of the `ovn` plug-in. Only a controller that is given an OVN imports it."""

from poollet.controller.framework.cluster import Cluster
from poollet.controller.ovn.internal_addresses import internal_addresses
from poollet.controller.ovn.sync import Sync
from poollet.options import OvnOptions


def serve_ovn(cluster: Cluster, options: OvnOptions) -> None:
    internal_addresses(cluster)
    Sync(cluster, options)
