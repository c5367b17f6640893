"""The hosts as OVN knows them, and the settings that they are given."""

import hashlib
from collections.abc import Callable, Iterator

from poollet.api.compute import OVN_SETTINGS, MachinePool
from poollet.api.core import ConfigMap
from poollet.api.meta import Key, Object
from poollet.api.networks.chassis import GATEWAY, Chassis, Settings, chassis_of, own_chassis_name
from poollet.controller.framework.cluster import Cluster
from poollet.controller.hosts.revocations import Revocations
from poollet.kube.client import Scope, named
from poollet.kube.informer import Change
from poollet.options import OvnOptions

_GATEWAYS_OF_A_NETWORK = 3


class Hosts:
    """`changed` is called when a chassis or a gateway changes, and `renamed` for a new name."""

    def __init__(
        self,
        cluster: Cluster,
        options: OvnOptions,
        changed: Callable[[], None],
        renamed: Callable[[], None],
    ) -> None:
        self._kube = cluster.kube
        self._options = options
        self._changed = changed
        self._renamed = renamed
        self._chassis: dict[str, Chassis] = {}  # by pool
        self._wake = cluster.for_keys("ovn-settings", self._publish, workers=1).wake
        self._revocations = Revocations(cluster, lambda _: self._notify())
        self._published = cluster.watch(
            ConfigMap, lambda _: self._wake(OVN_SETTINGS), Scope.only(OVN_SETTINGS)
        )
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        self._wake(OVN_SETTINGS)

    def chassis_name(self, pool_name: str) -> str:
        chassis = self._chassis.get(pool_name)
        return chassis.name if chassis else own_chassis_name(pool_name)

    def gateways_for(self, network: Object) -> list[str]:
        """Networks are spread over them. A newer host comes last, so it takes no traffic over."""

        def rank(pool_name: str) -> tuple[str, bytes]:
            made = self._pools.objects[Key("", pool_name)].metadata.creation_timestamp or ""
            since = max(made, network.metadata.creation_timestamp or "")
            return since, hashlib.sha256(f"{network.uid}{pool_name}".encode()).digest()

        able = [name for name, chassis in self._trusted() if self._is_gateway(name, chassis)]
        names = map(self.chassis_name, sorted(able, key=rank))
        return list(dict.fromkeys(names))[:_GATEWAYS_OF_A_NETWORK]

    def _is_gateway(self, pool_name: str, chassis: Chassis) -> bool:
        """Those that were gateways before there was a label stay so, and get it."""
        published = self._published.get(OVN_SETTINGS)
        needs_label = not published or Settings.read(published).has_gateway_labels
        labels = self._pools.objects[Key("", pool_name)].metadata.labels
        return chassis.is_gateway and (labels.get(GATEWAY) == "true" or not needs_label)

    def _trusted(self) -> Iterator[tuple[str, Chassis]]:
        for pool_name, chassis in self._chassis.items():
            if not self._revocations.has(pool_name):
                yield pool_name, chassis

    async def _publish(self, key: Key) -> None:
        options = self._options
        keyed = {name: each for name, each in self._trusted() if each.public_key and each.address}
        published = self._published.get(key)
        before = Settings.read(published) if published else None
        if before and not before.has_gateway_labels:
            for name in [name for name, each in self._trusted() if each.is_gateway]:
                pool = self._pools.objects[Key("", name)]
                await self._kube.patch(pool, {"metadata": {"labels": {GATEWAY: "true"}}})
        # Guests that talk in the clear stay connected only if all hosts change over together.
        is_ready = not before or before.is_encrypted or len(keyed) == len(list(self._trusted()))
        settings = Settings(
            southbound=options.ovn_southbound,
            link_mtu=options.ovn_link_mtu,
            is_encrypted=options.ovn_encryption and is_ready,
            awaits_keys=options.ovn_encryption and not is_ready,
            peers=keyed if options.ovn_encryption else {},
            has_gateway_labels=True,
        )
        if not published or published.data != settings.data:
            await self._kube.apply(ConfigMap(metadata=named(key), data=settings.data), "poollet")

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        pool = change.subject
        old = self._chassis.get(pool.name)
        old_name = self.chassis_name(pool.name)
        new = chassis_of(pool) if change.what == "present" else None
        if new:
            self._chassis[pool.name] = new
        else:
            self._chassis.pop(pool.name, None)
        had = change.before.metadata.labels.get(GATEWAY) if change.before else None
        if old != new or had != pool.metadata.labels.get(GATEWAY) or change.what != "present":
            self._notify()
        if self.chassis_name(pool.name) != old_name:
            self._renamed()

    def _notify(self) -> None:
        self._wake(OVN_SETTINGS)
        self._changed()
