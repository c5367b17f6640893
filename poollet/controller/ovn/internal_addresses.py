"""The Prefixes that an internal LoadBalancer's ephemeral addresses ask for."""

from poollet.api.networks.ipam import Prefix
from poollet.api.networks.services import LoadBalancer
from poollet.controller.addresses.nics import prefix_from
from poollet.controller.devices.ephemeral import EPHEMERAL
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.parents import Outcome, Parents
from poollet.kube.client import Scope


def internal_addresses(cluster: Cluster) -> None:
    Parents(cluster, "balancer", LoadBalancer, {Prefix: Scope()}, _prefixes, mark=EPHEMERAL)


async def _prefixes(balancer: LoadBalancer, made: list[Prefix]) -> Outcome:
    families = dict(enumerate(balancer.spec.ip_families))
    wanted = {
        prefix.name: prefix
        for index, source in enumerate(balancer.spec.ips)
        for prefix in prefix_from(source, balancer.prefix_name(index), families.get(index, ""))
    }
    wanted |= {each.name: each for each in made if each.name in wanted}
    return Outcome(list(wanted.values()))
