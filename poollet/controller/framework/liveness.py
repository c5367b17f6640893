"""The one answer to "is this pool alive?".

It goes by when we saw the pool's Lease change, since the hosts' clocks may differ from ours.
"""

import datetime
import time
from collections import defaultdict, deque
from enum import Enum, auto

from poollet.api.compute import (
    FENCED,
    LEASE_NAMESPACE,
    SWITCHED_OFF,
    Machine,
    MachinePool,
    fence_for,
    pool_label,
)
from poollet.api.core import Lease
from poollet.api.meta import Key
from poollet.controller.framework.cluster import Cluster
from poollet.kube.client import Scope
from poollet.kube.informer import Change

_USUAL_LEASE = 40
# Times the Lease's duration. A suspect's host is probed, and perhaps switched off.
_GRACE = 1.25
_SUSPECT = 0.75
_RENEWALS_OF_A_WITNESS = 3


class PoolState(Enum):
    """What is known of a pool's host."""

    ALIVE = auto()
    SILENT = auto()  # its guests may well run on
    FENCED = auto()  # it is silent, and an operator or its PowerSwitch has said that it is off
    REMOVED = auto()  # it is silent, and an operator has deleted the pool

    @property
    def is_off(self) -> bool:
        return self in (PoolState.FENCED, PoolState.REMOVED)


class Liveness:
    """Knows when each pool's agent was last heard of, and which pools are fenced."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._heard_at: dict[str, float] = {}
        # By pool, when its Lease was last seen to go forward, since it last went back.
        self._renewals: defaultdict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=_RENEWALS_OF_A_WITNESS)
        )
        self._pools = cluster.watch(MachinePool, self._pool_changed)
        self._leases = cluster.watch(Lease, self._lease_changed, Scope(LEASE_NAMESPACE))
        self._by_label = self._leases.index(lambda lease: [pool_label(lease.name)])

    async def state_of(self, name: str) -> PoolState:
        """That a host is off is taken only from the API itself."""
        key = Key("", name)
        pool = self._pools.get(key)
        if not pool:
            is_gone = not await self.time_left_of_deleted(pool_label(name))
            is_removed = is_gone and not await self._kube.get(MachinePool, key)
            return PoolState.REMOVED if is_removed else PoolState.SILENT
        if self.has_fence_mark(name) and not await self.time_left(name):
            # An agent renews its Lease before it lets any VM start, which makes the mark void.
            live = await self._kube.get(MachinePool, key)
            lease = await self._kube.get(Lease, Key(LEASE_NAMESPACE, name))
            if live and live.metadata.annotations.get(FENCED) == fence_for(lease):
                return PoolState.FENCED
        return PoolState.SILENT if pool.is_silent else PoolState.ALIVE

    def has_fence_mark(self, name: str) -> bool:
        pool = self._pools.get(Key("", name))
        return pool is not None and FENCED in pool.metadata.annotations

    def is_marked_off(self, name: str) -> bool:
        """Whether its fence holds, as far as the caches tell."""
        return self._mark(name, FENCED) == self.last_renewal(name)

    def was_switched_off(self, name: str) -> bool:
        """And no person has fenced it since."""
        return self.is_marked_off(name) and self._mark(name, SWITCHED_OFF) == self.last_renewal(
            name
        )

    def last_renewal(self, name: str) -> str:
        return fence_for(self._leases.get(Key(LEASE_NAMESPACE, name)))

    def time_until_suspect(self, name: str) -> float:
        return max(0, self._duration(name) * _SUSPECT - self._silent_for(name))

    def may_be_booting(self, name: str, boot_time: float) -> bool:
        """After a power cut, a slow host is one that this process has yet to hear."""
        return not self._renewals[name] and self._silent_for(name) < boot_time

    def has_witnesses(self, name: str) -> bool:
        """Whether most hosts have renewed their Leases, again and again, while this one has not.

        That shows that the API and its network have worked for long enough.
        """
        pools = [pool.name for pool in self._pools.objects.values()]
        present = [each for each in pools if not self.is_marked_off(each)]
        now = time.monotonic()

        def is_witness(other: str) -> bool:
            since = now - min(self._silent_for(name), self._duration(other))
            return self.renewals_since(other, since) == _RENEWALS_OF_A_WITNESS

        return 2 * sum(map(is_witness, present)) > len(present)

    def renewals_since(self, name: str, moment: float) -> int:
        """It counts no further than a witness needs."""
        return sum(each > moment for each in self._renewals[name])

    async def unheard_since_a_restore(self, machine: Machine) -> str:
        """A pool that counts as alive, though its Lease is long over, as after a restore of etcd.

        The Machine may have got a VM there since the backup. Here the host's clock is believed,
        since at worst the Machine waits.
        """
        now = datetime.datetime.now(datetime.UTC)
        if (now - machine.made_at).total_seconds() < _USUAL_LEASE:
            return ""
        for lease in list(self._leases.objects.values()):
            pool = self._pools.get(Key("", lease.name))
            renewed_at = datetime.datetime.fromisoformat(lease.spec.renew_time or now.isoformat())
            is_over = (now - renewed_at).total_seconds() > _USUAL_LEASE
            was_renewed = bool(self._renewals[lease.name])
            if pool and not pool.is_silent and is_over and not was_renewed:
                return lease.name
        return ""

    def was_heard_since(self, name: str, moment: float) -> bool:
        return self._heard_at.get(name, 0) > moment

    async def time_left(self, name: str) -> float:
        """In seconds, until its agent counts as silent. 0 once it does."""
        key = Key(LEASE_NAMESPACE, name)
        lease = self._leases.get(key)
        delay = self._duration(name) * _GRACE - self._silent_for(name)
        if delay > 0 and not self.was_switched_off(name):
            return delay
        are_we_behind = await self._kube.get(Lease, key) != lease
        return 1 if are_we_behind else 0

    async def time_left_of_deleted(self, label: str) -> float:
        """The same for a pool that does not exist, by its label. Without a Lease, no agent runs."""
        return max([await self.time_left(each.name) for each in self._by_label[label]], default=0)

    def _duration(self, name: str) -> float:
        lease = self._leases.get(Key(LEASE_NAMESPACE, name))
        return (lease.spec.lease_duration_seconds if lease else 0) or _USUAL_LEASE

    def _silent_for(self, name: str) -> float:
        return time.monotonic() - self._heard_at.setdefault(name, time.monotonic())

    def _mark(self, name: str, annotation: str) -> str | None:
        pool = self._pools.get(Key("", name))
        return pool.metadata.annotations.get(annotation) if pool else None

    def _lease_changed(self, change: Change[Lease]) -> None:
        if change.what != "present":
            self._heard_at.pop(change.subject.name, None)
        elif change.subject != change.before:
            self._heard_at[change.subject.name] = time.monotonic()
            old, new = (each and each.spec.renew_time for each in (change.before, change.subject))
            if old and new and new > old:
                self._renewals[change.subject.name].append(time.monotonic())
            elif old != new:
                self._renewals[change.subject.name].clear()

    def _pool_changed(self, change: Change[MachinePool]) -> None:
        """An agent that says Ready again is alive, even one that keeps no Lease."""
        if change.before and change.before.is_silent and not change.subject.is_silent:
            self._heard_at[change.subject.name] = time.monotonic()
