"""Public addresses. Each is a Prefix of one address, cut from the operator's and kept beside it."""

import ipaddress
from collections.abc import Awaitable, Callable

from iri.keys import LAN_DNS, LAN_GATEWAY, SUBNETS
from poollet.api.meta import Key, LabelSelector, Object
from poollet.api.networks.ipam import Prefix, PrefixSpec
from poollet.api.networks.networking import Network
from poollet.api.networks.services import PUBLIC_LABEL, PUBLIC_NAMESPACE, LoadBalancer, VirtualIP
from poollet.api.reasons import NetworkReason
from poollet.base.errors import Stale
from poollet.controller.framework.cluster import Cluster
from poollet.controller.ovn.rows.layout import (
    Uplink,
    ValidationError,
    address_in,
    gateway_of,
    name_servers_in,
    range_in,
)
from poollet.controller.ovn.rows.row import Address
from poollet.kube.client import named
from poollet.kube.informer import Change
from poollet.kube.kinds import is_kind_going

_OWNER = "poollet.dev/public-address-of"  # an annotation: KIND NAMESPACE/NAME
_PUBLIC = LabelSelector(match_labels=PUBLIC_LABEL)
_KINDS: dict[str, type[Object]] = {
    kind.kind_name(): kind for kind in (Network, VirtualIP, LoadBalancer)
}


class Underway(ValidationError):
    """The address is about to be cut, which needs no event."""


class PublicAddresses:
    """`changed` hears of an owner's kind and key. An address is freed once it is not `in_ovn`."""

    def __init__(
        self,
        cluster: Cluster,
        changed: Callable[[type[Object], Key], None],
        in_ovn: Callable[[str], Awaitable[bool]],
    ) -> None:
        self._in_ovn = in_ovn
        self._kube = cluster.kube
        self._changed = changed
        self._asked_for: dict[Key, Prefix] = {}
        controller = cluster.for_keys("public-address", self._reconcile)
        self._wake = controller.wake
        self._owners = {kind: cluster.watch(kind) for kind in _KINDS.values()}
        for kind in self._owners:
            controller.watches(kind, lambda owner: [_key_for(owner, 4), _key_for(owner, 6)])
        self._prefixes = cluster.watch(Prefix, self._prefix_changed)

    def obtain(self, owner: Object, version: int) -> Address:
        """Raises while the owner has none, and sees to it that it gets one."""
        key = _key_for(owner, version)
        prefix = self._prefixes.get(key)
        if prefix and prefix.status.phase == "Allocated":
            return range_in(prefix.spec.prefix or "")[0]
        if not prefix:
            self._asked_for[key] = _prefix_for(owner, version)
            self._wake(key)
        if prefix and prefix.status.message:
            message = (
                f"there is no free public IPv{version} address: the operator gives them by a "
                f"Prefix in {PUBLIC_NAMESPACE} with the label {_PUBLIC}"
            )
            raise ValidationError(message, NetworkReason.NO_ADDRESS)
        raise Underway("")

    def uplink(self, network: Network, version: int) -> Uplink | None:
        prefix = self._prefixes.get(_key_for(network, version))
        if not (prefix and prefix.status.phase == "Allocated"):
            return None
        own = range_in(prefix.spec.prefix or "")[0]
        parent = self._prefixes.get(prefix.neighbour(prefix.parent_name))
        if not parent:
            raise ValidationError(f"the operator's Prefix {prefix.parent_name} is gone")
        settings = parent.metadata.annotations
        try:
            subnet = range_in(settings.get(SUBNETS, parent.spec.prefix or "").strip())
            gateway = address_in(settings.get(LAN_GATEWAY, str(gateway_of(subnet))).strip())
            if own not in subnet or gateway not in subnet:
                raise ValidationError(f"{subnet} must hold both {own} and the gateway {gateway}")
        except ValidationError as error:
            raise ValidationError(f"the operator's {parent} is invalid: {error}") from None
        interface = ipaddress.ip_interface(f"{own}/{subnet.prefixlen}")
        servers, errors = name_servers_in(settings.get(LAN_DNS, ""))
        notes = tuple(f"in the operator's {parent}, {error}" for error in errors)
        return Uplink(interface, gateway, servers, notes)

    async def _reconcile(self, key: Key) -> None:
        prefix = self._prefixes.get(key)
        if not prefix and key in self._asked_for:
            prefix = await self._kube.create(self._asked_for[key])
        self._asked_for.pop(key, None)
        owner = _owner_of(prefix) if prefix else None
        if not (prefix and owner) or _holds(self._owners[owner[0]].get(owner[1]), prefix):
            return
        kind, owners_key = owner
        is_held = _holds(await self._kube.get(kind, owners_key), prefix)
        if is_held or await is_kind_going(self._kube, kind):
            return
        if await self._in_ovn((prefix.spec.prefix or "").partition("/")[0]):
            raise Stale("its rows are yet to go")
        await self._kube.delete(prefix)

    def _prefix_changed(self, change: Change[Prefix]) -> None:
        if owner := _owner_of(change.subject):
            self._wake(change.subject.key)
            self._changed(*owner)


def is_public_range(prefix: Prefix) -> bool:
    return prefix.key.namespace == PUBLIC_NAMESPACE and _PUBLIC.selects(prefix.metadata.labels)


def _key_for(owner: Object, version: int) -> Key:
    return Key(PUBLIC_NAMESPACE, f"{owner.uid}-ipv{version}")


def _prefix_for(owner: Object, version: int) -> Prefix:
    return Prefix(
        metadata=named(_key_for(owner, version), annotations={_OWNER: str(owner)}),
        spec=PrefixSpec(ip_family=f"IPv{version}", parent_selector=_PUBLIC),
    )


def _owner_of(prefix: Prefix) -> tuple[type[Object], Key] | None:
    kind, _, key = prefix.metadata.annotations.get(_OWNER, "").partition(" ")
    if prefix.key.namespace == PUBLIC_NAMESPACE and kind in _KINDS:
        return _KINDS[kind], Key.parse(key)
    return None


def _holds(owner: Object | None, prefix: Prefix) -> bool:
    """A Network keeps its router's address for as long as it is on OVN."""
    if isinstance(owner, Network) and not owner.is_on_ovn:
        return False
    return owner is not None and prefix.name.startswith(owner.uid)
