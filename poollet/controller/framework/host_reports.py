"""What the hosts report of each namespace. A silent host's last report stands."""

import math
from collections.abc import Callable

from poollet.api.compute import LEASE_NAMESPACE, MachinePool
from poollet.api.core import Lease
from poollet.api.host_report import HOST_REPORT, HostReport, report_in
from poollet.api.meta import Key
from poollet.controller.framework.cluster import Cluster
from poollet.kube.client import Scope
from poollet.kube.informer import Change


class HostReports:
    """The `listeners` hear of each namespace whose addresses or trash have changed."""

    def __init__(self, cluster: Cluster) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self._by_pool: dict[str, HostReport] = {}
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        cluster.watch(Lease, self._lease_changed, Scope(LEASE_NAMESPACE))

    def addresses_in(self, namespace: str) -> set[str]:
        return {ip for each in self._reports() for ip in each.addresses.get(namespace, ())}

    def trash_in(self, namespace: str) -> int:
        """In whole mebibytes, since people read it."""
        size = sum(each.trash.get(namespace, 0) for each in self._reports())
        return math.ceil(size / (1 << 20)) << 20

    def vms_in(self, pool_name: str) -> dict[str, str]:
        """By each VM's ID, the UID of its Machine. Orphans are among them."""
        return self._by_pool.get(pool_name, HostReport()).vms

    def _reports(self) -> list[HostReport]:
        """To delete a pool says that its host is gone for good."""
        return [each for name, each in self._by_pool.items() if self._pools.get(Key("", name))]

    def _lease_changed(self, change: Change[Lease]) -> None:
        lease = change.subject if change.what == "present" else None
        old, new = (
            each and each.metadata.annotations.get(HOST_REPORT) for each in (change.before, lease)
        )
        if old != new:
            before = self._by_pool.pop(change.subject.name, HostReport())
            self._by_pool[change.subject.name] = after = report_in(lease)
            self._notify_of(before, after)

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        if change.what != "present" or not change.before:
            self._notify_of(self._by_pool.get(change.subject.name, HostReport()), HostReport())

    def _notify_of(self, one: HostReport, other: HostReport) -> None:
        for namespace in {*one.addresses, *one.trash, *other.addresses, *other.trash}:
            parts = [(e.addresses.get(namespace), e.trash.get(namespace)) for e in (one, other)]
            if parts[0] != parts[1]:
                for listener in self.listeners:
                    listener(namespace)
