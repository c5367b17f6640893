"""What the controller is told of this host's networks."""

from collections import defaultdict
from collections.abc import Iterable

from iri.keys import MACHINE_NAMESPACE
from poollet.base.tasks import in_thread
from poollet.runtime.model.record import Record
from poollet.runtime.networks import netlink
from poollet.runtime.options import RuntimeOptions


def addresses_by_namespace(records: Iterable[Record]) -> dict[str, list[str]]:
    """Also those of NICs that are leaving, since a guest may still have them."""
    found = defaultdict(set)
    for record in records:
        for ip in (ip for each in record.devices if each.kind == "nic" for ip in each.nic.ips):
            found[record.labels.get(MACHINE_NAMESPACE, "")].add(ip)
    return {namespace: sorted(ips) for namespace, ips in found.items()}


async def networks_on_offer(options: RuntimeOptions) -> list[str]:
    offered = list(options.network_plugins)
    for entry in options.open_lan:
        if await in_thread(netlink.is_bridge, entry.partition(":")[0]):
            offered.append(f"lan:{entry}")
    return offered
