"""What the API says of a Machine that is to arrive, by which the target checks the source."""

from iri.keys import MACHINE_NAME, MACHINE_NAMESPACE, MACHINE_UID, SUBNETS
from iri.service import Refused
from iri.v1alpha1.extension_pb2 import Expected
from poollet.agent.machine.desired.inputs import gather
from poollet.agent.machine.desired.resolve import Unknown, resolve
from poollet.api.compute import Machine
from poollet.api.core import Secret
from poollet.api.meta import Need, Object
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.operations.migrations import MachineMigration
from poollet.api.storage import Volume
from poollet.kube.client import Kube
from poollet.options import AgentOptions


async def expected_of(kube: Kube, migration: MachineMigration, options: AgentOptions) -> Expected:
    machine = await kube.get(Machine, migration.machine_key)
    if not machine or machine.uid != migration.status.machine_uid:
        raise Refused("its Machine is gone")
    labels = {
        MACHINE_UID: machine.uid,
        MACHINE_NAMESPACE: machine.key.namespace,
        MACHINE_NAME: machine.name,
    }

    async def get(need: Need) -> Object | None:
        return None if need.kind is Secret else await kube.get(*need)

    inputs = await gather(machine, get, with_ignition=False)
    references = {text for each in inputs.values() for text in _references_in(each)}
    for nic in resolve(machine, inputs, None, options).nics.values():
        if not isinstance(nic, Unknown):
            references |= {*nic.ips, nic.attributes.get(SUBNETS, "")}
    return Expected(labels=labels, references=references)


def _references_in(subject: object) -> list[str]:
    match subject:
        case NetworkInterface():
            return [subject.uid, *subject.status.ips]
        case Network():
            subnets = subject.metadata.annotations.get(SUBNETS, "")
            return [subject.uid, subject.spec.provider_id, subnets]
        case Volume() if subject.status.access:
            return list(subject.status.access.volume_attributes.values())
    return []
