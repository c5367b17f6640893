"""What a Network, or an object on one, is told of how it is served."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.meta import timestamp
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.networks.policies import NetworkPolicy
from poollet.api.networks.services import LoadBalancer, NATGateway, VirtualIP
from poollet.api.reasons import NetworkReason
from poollet.controller.framework.cluster import Cluster
from poollet.kube.writes import write_status

Member = NetworkInterface | NetworkPolicy | LoadBalancer | NATGateway
Subject = Network | Member | VirtualIP


class Outcome(NamedTuple):
    """The reason and message of an object's `Ready`, and the rest of its status."""

    reason: NetworkReason = NetworkReason.APPLIED
    message: str = ""
    status: Mapping[str, Any] = {}  # further fields

    @property
    def is_fine(self) -> bool:
        return self.reason in (NetworkReason.APPLIED, NetworkReason.ALLOCATED)


async def write_outcome(cluster: Cluster, subject: Subject, outcome: Outcome) -> None:
    before = subject.status.conditions
    ready = conditions.tracked(subject, READY, outcome.is_fine, outcome.reason, outcome.message)
    after = conditions.merged(before, [ready], timestamp())
    if outcome.is_fine and isinstance(subject, NetworkInterface):
        after = []  # or each NIC would cost more writes
    status: Any = replace(subject.status, conditions=after, **outcome.status)
    await write_status(cluster.kube, subject, status)
    if not outcome.is_fine and ready.message not in (each.message for each in before):
        cluster.events.record(subject, outcome.reason, outcome.message, warning=True)
