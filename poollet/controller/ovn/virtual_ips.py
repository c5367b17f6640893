"""Gives each VirtualIP its address, and to one of the NICs that ask for it."""

from msgspec.structs import replace

from iri.keys import READY
from poollet.api import conditions
from poollet.api.meta import Claim, Key
from poollet.api.networks.networking import Network, NetworkInterface, VirtualIPTemplate
from poollet.api.networks.services import PublicAddressSpec, VirtualIP
from poollet.api.reasons import NetworkReason
from poollet.controller.addresses.outcomes import Outcome, write_outcome
from poollet.controller.addresses.unserved import why_not_served
from poollet.controller.devices.ephemeral import EPHEMERAL
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.parents import from_template
from poollet.controller.ovn.public_addresses import PublicAddresses, Underway
from poollet.controller.ovn.rows.layout import ValidationError, version_of


def virtual_ip_key(nic: NetworkInterface) -> list[Key]:
    """For an `Index`."""
    return [nic.neighbour(nic.virtual_ip_name)] if nic.virtual_ip_name else []


class VirtualIps:
    """The controller of VirtualIPs."""

    def __init__(self, cluster: Cluster, addresses: PublicAddresses) -> None:
        self._cluster = cluster
        self._kube = cluster.kube
        self._addresses = addresses
        self._askers = cluster.index(NetworkInterface, virtual_ip_key)
        self._networks = cluster.watch(Network)
        self._nics = cluster.watch(NetworkInterface)
        self._virtual_ips = cluster.watch(VirtualIP)
        controller = cluster.for_keys("virtual-ip", self._reconcile)
        controller.watches(VirtualIP, lambda each: [each.key])
        self.wake = controller.watches(NetworkInterface, virtual_ip_key).wake

    async def _reconcile(self, key: Key) -> None:
        virtual_ip = self._virtual_ips.get(key)
        askers = sorted(self._askers[key], key=lambda nic: (nic.made_at, nic.name))
        if not virtual_ip:
            for new in filter(None, map(_ephemeral_of, askers)):
                await self._kube.create(new)
            return
        if self._is_unwanted(virtual_ip):
            await self._kube.delete(virtual_ip, unchanged=True)
            return
        before = virtual_ip.spec.target_ref
        holders = [nic for nic in askers if before and nic.uid == before.uid] or askers
        after = Claim(name=holders[0].name, uid=holders[0].uid) if holders else None
        if after != before:
            virtual_ip = await self._kube.patch(virtual_ip, {"spec": {"targetRef": after}})
        if outcome := self._outcome(virtual_ip, holders[0] if holders else None):
            await write_outcome(self._cluster, virtual_ip, outcome)

    def _is_unwanted(self, virtual_ip: VirtualIP) -> bool:
        """It was made for a NIC that no longer asks for it."""
        nic = self._nics.get(virtual_ip.key)
        is_ephemeral = EPHEMERAL in virtual_ip.metadata.annotations.items()
        if not (nic and is_ephemeral and virtual_ip.is_controlled_by(nic)):
            return False
        return nic.virtual_ip_name != virtual_ip.name

    def _outcome(self, virtual_ip: VirtualIP, nic: NetworkInterface | None) -> Outcome | None:
        try:
            address = self._addresses.obtain(virtual_ip, version_of(virtual_ip.spec.ip_family))
        except Underway:
            return None
        except ValidationError as error:
            return Outcome(error.reason, str(error), {"ip": None})
        status = {"ip": str(address)}
        if not nic:
            return Outcome(NetworkReason.ALLOCATED, "no NIC names it in its virtualIP", status)
        if why := why_not_served(
            nic.network_key, self._networks.get(nic.network_key), has_ovn=True
        ):
            return Outcome(NetworkReason.NOT_SERVED, f"it has no effect, since {why}", status)
        problem = conditions.find(nic.status.conditions, READY)
        if problem and problem.reason in list(NetworkReason):
            return Outcome(NetworkReason(problem.reason), f"{nic}: {problem.message}", status)
        return Outcome(NetworkReason.ALLOCATED, "", status)


def _ephemeral_of(nic: NetworkInterface) -> VirtualIP | None:
    source = nic.spec.virtual_ip
    if nic.deleting or not (source and source.ephemeral and not source.ref):
        return None
    template = source.ephemeral.template or VirtualIPTemplate()
    metadata = replace(
        from_template(nic.name, template.metadata),
        namespace=nic.key.namespace,
        annotations=template.metadata.annotations | dict([EPHEMERAL]),
        owner_references=[] if template.spec.reclaim_policy == "Retain" else [nic.as_controller()],
    )
    spec = PublicAddressSpec(
        type=template.spec.type or "Public",
        ip_family=template.spec.ip_family or "IPv4",
        target_ref=Claim(name=nic.name, uid=nic.uid),
    )
    return VirtualIP(metadata=metadata, spec=spec)
