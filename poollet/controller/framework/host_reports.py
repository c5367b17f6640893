"""What the hosts report of each namespace. A silent host's last report stands."""

import math
from collections.abc import Callable, Iterable

from poollet.api.compute import LEASE_NAMESPACE, Machine, MachinePool
from poollet.api.core import Lease
from poollet.api.host_report import HOST_REPORT, HostReport, report_in
from poollet.api.meta import Key
from poollet.controller.framework.cluster import Cluster
from poollet.kube.client import Scope
from poollet.kube.informer import Change


class HostReports:
    """The `listeners` hear of each namespace whose addresses or bytes have changed."""

    def __init__(self, cluster: Cluster) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self._by_pool: dict[str, HostReport] = {}
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        cluster.watch(Lease, self._lease_changed, Scope(LEASE_NAMESPACE))

    def addresses_in(self, namespace: str) -> set[str]:
        return {ip for each in self._reports() for ip in each.addresses.get(namespace, ())}

    def trash_in(self, namespace: str) -> int:
        return _total(each.trash.get(namespace, 0) for each in self._reports())

    def kept_in(self, namespace: str) -> int:
        """A tenant's own images, and its detached disks."""
        return _total(each.kept.get(namespace, 0) for each in self._reports())

    def pool_with(self, machine: Machine) -> str:
        """The one whose host has a VM of that Machine, if any."""
        reports = self._by_pool.items()
        having = (name for name, each in reports if machine.uid in each.vms.values())
        return next((name for name in having if self._pools.get(Key("", name))), "")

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
        pairs = (one.addresses, other.addresses), (one.trash, other.trash), (one.kept, other.kept)
        changed = {
            key for old, new in pairs for key in (*old, *new) if old.get(key) != new.get(key)
        }
        for namespace in changed:
            for listener in self.listeners:
                listener(namespace)


def _total(sizes: Iterable[int]) -> int:
    """In whole mebibytes, since people read it."""
    return math.ceil(sum(sizes) / (1 << 20)) << 20
