"""The parts of the MachinePool and its Lease that are this agent's to keep."""

import socket
import uuid

from poollet.api.compute import LEASE_NAMESPACE, MachinePool, MachinePoolSpec
from poollet.api.meta import Key, ObjectMeta
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.kube.client import Kube
from poollet.kube.lease import LeaseHolder
from poollet.options import AgentOptions


async def register(kube: Kube, options: AgentOptions, pool: MachinePool | None) -> MachinePool:
    """Applies the provider ID and the topology labels, unless the pool has them."""
    topology = {"region": options.topology_region_label, "zone": options.topology_zone_label}
    labels = {f"topology.ironcore.dev/{key}": value for key, value in topology.items() if value}
    known_id = pool.spec.provider_id if pool else ""
    provider_id = options.provider_id or known_id or f"poollet://{options.pool_name}"
    if pool and provider_id == known_id and labels.items() <= pool.metadata.labels.items():
        return pool
    metadata = ObjectMeta(name=options.pool_name, labels=labels)
    return await kube.apply(
        MachinePool(metadata=metadata, spec=MachinePoolSpec(provider_id=provider_id))
    )


def pool_lease(kube: Kube, options: AgentOptions) -> LeaseHolder:
    """The holder's identity is kept, so that a restart need not wait for its own Lease."""
    path = make_dir(options.private_dir, PRIVATE) / "identity"
    if not path.exists():
        write_file(path, f"{socket.gethostname()}_{uuid.uuid4()}".encode())
    key = Key(LEASE_NAMESPACE, options.pool_name)
    return LeaseHolder(kube, key, path.read_text().strip(), options.heartbeat_lease_duration)
