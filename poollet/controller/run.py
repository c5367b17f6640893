"""Which controllers run on which cluster."""

import structlog

from poollet.api.compute import Machine
from poollet.api.core import CustomResourceDefinition
from poollet.api.meta import Key
from poollet.base.errors import Fatal
from poollet.base.options import Endpoint
from poollet.controller.addresses.networks import Networks
from poollet.controller.addresses.nics import Nics
from poollet.controller.addresses.prefixes import Addresses
from poollet.controller.addresses.unserved import Unserved
from poollet.controller.addresses.used import UsedAddresses
from poollet.controller.devices.ephemeral import ephemeral_devices
from poollet.controller.dns.names import Names
from poollet.controller.dns.zones import Zones
from poollet.controller.drains.controller import Drains
from poollet.controller.failover.drills import Drills, refuse_drills
from poollet.controller.failover.fencing import Fencing
from poollet.controller.fleets.bootstrap import Bootstraps
from poollet.controller.fleets.deployments import Deployments
from poollet.controller.fleets.groups import Groups
from poollet.controller.fleets.removals import Removals
from poollet.controller.fleets.sets import Sets
from poollet.controller.framework.cluster import Cluster
from poollet.controller.hosts.networks import NetworkGrants
from poollet.controller.hosts.roles import HostRoles
from poollet.controller.hosts.secrets import SecretGrants
from poollet.controller.migrations.controller import Migrations, refuse_all
from poollet.controller.pools.abandoned_claims import AbandonedClaims
from poollet.controller.pools.approver import Approver
from poollet.controller.pools.eviction import Eviction
from poollet.controller.pools.lost_machines import LostMachines
from poollet.controller.pools.silence import Silence
from poollet.controller.pools.unattended import UnattendedMachines
from poollet.controller.quotas.webhook import Quotas
from poollet.controller.resizes import Resizes
from poollet.controller.restores.controller import Restores
from poollet.controller.scheduling.scheduler import Scheduler
from poollet.controller.snapshots.binder import Binder
from poollet.controller.snapshots.lost import LostSnapshots
from poollet.controller.snapshots.schedules import Schedules
from poollet.controller.snapshots.verifications import Verifications
from poollet.controller.storage import serve_storage
from poollet.controller.tickets import Tickets
from poollet.images.options import ImageOptions
from poollet.kube.client import Kube
from poollet.options import OvnOptions

log = structlog.get_logger()

_OWN_PART = (
    Sets,
    Deployments,
    Groups,
    Bootstraps,
    Removals,
    Zones,
    Names,
    Binder,
    Schedules,
    Verifications,
    LostSnapshots,
    Restores,
    Resizes,
    Drains,
    Tickets,
)
_IRONCORES_PART = (
    Scheduler,
    ephemeral_devices,
    Nics,
    Networks,
    Addresses,
    UsedAddresses,
    AbandonedClaims,
    Silence,
    UnattendedMachines,
    LostMachines,
    Fencing,
    Drills,
    Migrations,
    Eviction,
    Approver,
    HostRoles,
    SecretGrants,
    NetworkGrants,
)


async def is_ironcore(kube: Kube) -> bool:
    """Whether Machines are served without a CRD. Raises `NotServed` if they are not at all."""
    await kube.transport.request("GET", f"/apis/{Machine.API_VERSION}")
    return not await kube.get(CustomResourceDefinition, Key("", f"machines.{Machine.group()}"))


def assemble(
    cluster: Cluster,
    *,
    quota_address: Endpoint | None,
    images: ImageOptions,
    ovn: OvnOptions | None = None,
) -> None:
    under_ironcore = cluster.is_ironcore
    if under_ironcore:
        log.info(
            "IronCore serves Machines here, so scheduling, ephemeral objects, addresses, "
            "quotas, volumes, networks, pool life and certificates are left to its controllers"
        )
    for start in _OWN_PART if under_ironcore else (*_IRONCORES_PART, *_OWN_PART):
        start(cluster)
    if under_ironcore:
        refuse_all(cluster)
        refuse_drills(cluster)
        if ovn and ovn.ovn_northbound:
            raise Fatal("--ovn-northbound can't be used: IronCore's own networking serves Networks")
    else:
        Quotas(cluster, quota_address)
        serve_storage(cluster, images)
        Unserved(cluster, has_ovn=bool(ovn and ovn.ovn_northbound))
        if ovn and ovn.ovn_northbound:
            from poollet.controller.ovn import serve_ovn

            serve_ovn(cluster, ovn)
