"""What the API says of a Machine that is to arrive, by which the target checks the source."""

from iri.keys import MACHINE_NAME, MACHINE_NAMESPACE, MACHINE_UID
from iri.service import Refused
from iri.v1alpha1.extension_pb2 import Expected
from poollet.agent.machine.desired.inputs import device_needs
from poollet.api.compute import Machine
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.operations.migrations import MachineMigration
from poollet.api.storage import Volume
from poollet.base.tasks import several_at_once
from poollet.kube.client import Kube


async def expected_of(kube: Kube, migration: MachineMigration) -> Expected:
    machine = await kube.get(Machine, migration.machine_key)
    if not machine or machine.uid != migration.status.machine_uid:
        raise Refused("its Machine is gone")
    labels = {
        MACHINE_UID: machine.uid,
        MACHINE_NAMESPACE: machine.key.namespace,
        MACHINE_NAME: machine.name,
    }
    references = []
    for device in await several_at_once(kube.get(*need) for need in device_needs(machine)):
        if isinstance(device, NetworkInterface):
            references.append(device.uid)
            if network := await kube.get(Network, device.network_key):
                references += network.uid, network.spec.provider_id
        elif isinstance(device, Volume) and device.status.access:
            references += device.status.access.volume_attributes.values()
    return Expected(labels=labels, references=references)
