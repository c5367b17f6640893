"""Publishes what other hosts must know of this one, and acts on what they publish."""

import contextlib
from collections.abc import Sequence

import structlog
from msgspec.structs import replace

from iri.keys import WIREGUARD_LINK
from iri.service import RuntimeService, Unsupported
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.peers import plan, wireguard
from poollet.agent.peers.wireguard import FarEnd
from poollet.agent.pool.addresses import first_ip_address
from poollet.agent.pool.cloud_networks import until_cluster_has_ovn
from poollet.agent.runtime_watch import follow_changes
from poollet.api.compute import OVN_SETTINGS, MachinePool
from poollet.api.core import ConfigMap
from poollet.api.meta import Key, LabelSelector
from poollet.api.networks.chassis import CHASSIS, Settings
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.peers import (
    GRANTED_NETWORKS,
    MOST_ADDRESSES,
    NETWORK_PREFIX,
    PEER,
    TUNNEL_PORT,
    Peer,
    peer_of,
)
from poollet.api.networks.services import PUBLIC_LABEL, PUBLIC_NAMESPACE
from poollet.api.rights import REVOKED_LABEL
from poollet.base.addresses import own_interfaces
from poollet.base.errors import Transient
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.base.retries import doubled
from poollet.base.tasks import forever, in_thread, together
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.events import Recorder
from poollet.kube.informer import Change, Informer, watching
from poollet.options import AgentOptions

log = structlog.get_logger()

_MEND_EVERY = 30.0  # seconds
_PUBLIC = Scope(PUBLIC_NAMESPACE, labels=str(LabelSelector(match_labels=PUBLIC_LABEL)))
_NOT_THE_HOSTS = ("plt", "plo", WIREGUARD_LINK)


class Peers:
    """Keeps WireGuard's peers, the tunnels' far ends and the hosts that guests must not reach.

    Make it before the pool's first registration, from whose traces it tells an upgrade.
    """

    def __init__(self, kube: Kube, runtime: RuntimeService, options: AgentOptions) -> None:
        self._kube = kube
        self._runtime = runtime
        self._options = options
        self._key = Key("", options.pool_name)
        self._queue = WorkQueue("peers", self._reconcile)
        self._events = Recorder(kube, options.pool_name)
        self._watches = contextlib.AsyncExitStack()
        self._has_ovn = False
        self._ovn: tuple[Informer[ConfigMap], Informer[Prefix]] | None = None
        self._clear_looks = 0
        self._upgraded = options.private_dir / "encrypts-tunnels"
        if not (options.private_dir / "identity").exists():
            self._end_upgrade()
        self._is_upgrading = not self._upgraded.exists()

    async def run(self) -> None:
        async with (
            watching(self._kube, MachinePool, self._changed) as self._pools,
            self._watches,
        ):
            await together(
                self._queue.run(),
                self._events.run(),
                follow_changes(self._runtime, self._hear),
                self._await_ovn(),
            )

    async def _reconcile(self, key: Key) -> float:
        pool = self._pools.get(key)
        try:
            tunnels = await self._runtime.describe_tunnels()
        except Unsupported:
            return _MEND_EVERY
        if not (pool and pool.status.addresses):
            return _MEND_EVERY
        others = [each for each in self._pools.objects.values() if _is_another_host(each, pool)]
        ovn, public_ranges = await self._of_ovn(pool)
        links = await in_thread(own_interfaces, _NOT_THE_HOSTS)
        neighbours = plan.neighbours_of(pool, others, tunnels)

        ours = await self._join_mesh(pool, others, neighbours, ovn)
        is_changing_over = ours.allows_clear and ours.public_key and not ours.problem
        answering = await wireguard.answering_keys() if is_changing_over else set()
        peers = plan.tunnel_peers(ours, neighbours, answering)
        if ours.is_upgrading and plan.is_upgrade_over(ours, others, peers):
            await in_thread(self._end_upgrade)
            self._is_upgrading = False
            self._wake()
        peers.own = first_ip_address(pool.status.addresses)
        peers.own_in_mesh = wireguard.address_of(pool.name)
        peers.is_clear_by_choice = not self._options.tunnel_encryption
        peers.hosts.extend(plan.host_addresses(others, [each.network for each in links]))
        peers.public_ranges.extend(public_ranges)
        addresses = [str(each.ip) for each in links][:MOST_ADDRESSES]
        await self._publish(pool, replace(ours, addresses=addresses), tunnels)
        await self._runtime.set_peers(peers)

        # No event tells of a handshake.
        self._clear_looks = self._clear_looks + 1 if is_changing_over and peers.clear else 0
        return doubled(self._clear_looks, 0.1, _MEND_EVERY) if self._clear_looks else _MEND_EVERY

    async def _join_mesh(
        self,
        pool: MachinePool,
        others: Sequence[MachinePool],
        neighbours: plan.Neighbours,
        ovn: Settings,
    ) -> Peer:
        """A host that shares no Network with another gets no link."""
        encrypts = self._options.tunnel_encryption
        ours = Peer(
            allows_clear=self._is_upgrading or not encrypts, is_upgrading=self._is_upgrading
        )
        known_key = peer_of(pool).public_key
        pools = [each for some in neighbours.values() for each in some]
        is_needed = (
            pools or known_key or (self._is_upgrading and any(map(plan.endpoint_of, others)))
        )
        if not ((encrypts and is_needed) or ovn.wants_keys):
            return ours
        far_ends = {
            each.name: FarEnd(key, str(plan.endpoint_of(each)))
            for each in pools
            if (key := peer_of(each).public_key)
        }
        far_ends |= {
            name: FarEnd(each.public_key, each.address) for name, each in ovn.peers.items()
        }
        far_ends.pop(pool.name, None)
        key_file = self._options.private_dir / "chassis/wireguard.key"
        try:
            key = await wireguard.set_up(pool.name, far_ends, ovn.link_mtu, key_file)
        except Transient as error:
            result = "stays in the clear" if self._is_upgrading else "is cut off"
            problem = f"guests' traffic to other hosts {result}, as WireGuard fails: {error}"
            return replace(ours, public_key=known_key, problem=problem)
        return replace(ours, public_key=key)

    async def _publish(self, pool: MachinePool, ours: Peer, tunnels: extension.Tunnels) -> None:
        if ours.problem and ours.problem != peer_of(pool).problem:
            log.warning(ours.problem)
            self._events.record(pool, "NoEncryption", ours.problem, warning=True)
        wanted = {NETWORK_PREFIX + name: "true" for name in tunnels.networks}
        wanted = wanted | {TUNNEL_PORT: str(tunnels.port)} if tunnels.port else {}
        present = _own_labels(pool)
        if present != wanted or pool.metadata.annotations.get(PEER) != str(ours):
            metadata = {"labels": dict.fromkeys(present) | wanted, "annotations": {PEER: str(ours)}}
            await self._kube.patch(pool, {"metadata": metadata})

    async def _of_ovn(self, pool: MachinePool) -> tuple[Settings, list[str]]:
        """Its settings, and the ranges of its guests' public addresses."""
        if not (self._has_ovn or CHASSIS in pool.metadata.annotations):
            return Settings(), []
        if not self._ovn:
            enter = self._watches.enter_async_context
            self._ovn = (
                await enter(watching(self._kube, ConfigMap, self._wake, Scope.only(OVN_SETTINGS))),
                await enter(watching(self._kube, Prefix, self._prefix_changed, _PUBLIC)),
            )
        published = self._ovn[0].get(OVN_SETTINGS)
        ranges = sorted(each.spec.prefix or "" for each in self._ovn[1].objects.values())
        return Settings.read(published) if published else Settings(), ranges

    async def _await_ovn(self) -> None:
        await until_cluster_has_ovn(self._kube)
        self._has_ovn = True
        self._wake()
        await forever()

    def _end_upgrade(self) -> None:
        make_dir(self._upgraded.parent, PRIVATE)
        write_file(self._upgraded, b"")

    def _wake(self, _: object = None) -> None:
        self._queue.enqueue(self._key)

    def _hear(self, change: extension.Change) -> None:
        if change.WhichOneof("subject") in (None, "tunnels"):
            self._wake()

    def _changed(self, change: Change[MachinePool]) -> None:
        before = change.before
        if change.what != "present" or not before or _concern(before) != _concern(change.subject):
            self._clear_looks = 0
            self._wake()

    def _prefix_changed(self, change: Change[Prefix]) -> None:
        if (
            change.what != "present"
            or not change.before
            or change.before.spec != change.subject.spec
        ):
            self._wake()


def _is_another_host(pool: MachinePool, own: MachinePool) -> bool:
    theirs, ours = (first_ip_address(each.status.addresses) for each in (pool, own))
    is_revoked = REVOKED_LABEL.items() <= pool.metadata.labels.items()
    return not (pool.name == own.name or (ours and theirs == ours) or is_revoked)


def _own_labels(pool: MachinePool) -> dict[str, str]:
    return {
        key: value
        for key, value in pool.metadata.labels.items()
        if key == TUNNEL_PORT or key.startswith(NETWORK_PREFIX)
    }


def _concern(pool: MachinePool) -> object:
    notes = pool.metadata.annotations
    return pool.status.addresses, pool.metadata.labels, notes.get(PEER), notes.get(GRANTED_NETWORKS)
