"""Brings each Network's rows in line with its objects. Only what has changed is looked at."""

from collections import defaultdict
from typing import Any

import structlog

from iri.keys import READY
from poollet.api import conditions
from poollet.api.meta import Key, Object
from poollet.api.networks.networking import OVN_FINALIZER, Network, NetworkInterface
from poollet.api.networks.policies import NetworkPolicy
from poollet.api.reasons import NetworkReason
from poollet.base.errors import Lasting, Stale, Transient
from poollet.controller.addresses.outcomes import Member, Outcome, write_outcome
from poollet.controller.framework.cluster import Cluster
from poollet.controller.ovn.hosts import Hosts
from poollet.controller.ovn.member_plans import MemberPlanner, Plan
from poollet.controller.ovn.network_plan import NetworkPlanner
from poollet.controller.ovn.northbound import DesiredRows, Northbound
from poollet.controller.ovn.public_addresses import PublicAddresses
from poollet.controller.ovn.rows.layout import ValidationError
from poollet.controller.ovn.rows.outside import shared_rows
from poollet.controller.ovn.view import View, is_in_use
from poollet.controller.ovn.virtual_ips import VirtualIps
from poollet.kube.informer import Change
from poollet.kube.kinds import is_kind_going
from poollet.kube.writes import set_finalizer
from poollet.options import OvnOptions

log = structlog.get_logger()

_SHARED = "all"  # stands for the Network, and the owner, of the rows that all share
_LOOK_AGAIN = 10.0  # seconds


class Sync:
    """Rows of a Network that the API does not have are never touched."""

    def __init__(self, cluster: Cluster, options: OvnOptions) -> None:
        self._cluster = cluster
        self._kube = cluster.kube
        # By Network.
        self._touched: defaultdict[Key, set[str]] = defaultdict(set)
        self._gone: defaultdict[Key, dict[str, Change[Any]]] = defaultdict(dict)
        self._planners: dict[Key, MemberPlanner] = {}
        # By UID, with the generation that each speaks of.
        self._outcomes: dict[str, tuple[int, Outcome]] = {}
        self._reported_strangers: set[str] = set()
        self._wake = cluster.for_keys("ovn", self._reconcile, 4, lambda key: key.namespace).wake
        self._wake_shared = cluster.for_keys("ovn-shared", self._reconcile_shared, 1).wake
        self._wake_status = cluster.for_keys("ovn-status", self._write_outcome).wake
        self._northbound = Northbound(
            options.ovn_northbound, options.ovn_tls_dir, self._row_changed, self._start_over
        )
        cluster.resources.callback(self._northbound.close)
        self._view = View(cluster, self._touch, self._note_gone)
        self._hosts = Hosts(cluster, options, self._wake_all, self._start_over)
        addresses = PublicAddresses(cluster, self._address_changed, self._northbound.has_public)
        self._virtual_ips = VirtualIps(cluster, addresses)
        self._planner = NetworkPlanner(self._view, self._hosts, addresses, options.guest_mtu)
        self._wake_shared(_SHARED)

    async def _reconcile(self, key: Key) -> None:
        network = self._view.networks.get(key)
        if not (network and network.is_on_ovn):
            self._forget(key)
            return
        touched = self._touched.pop(key, set())
        try:
            await self._follow(network, touched)
        except BaseException:
            self._touched[key] |= touched
            raise

    async def _follow(self, network: Network, touched: set[str]) -> None:
        is_leaving = network.deleting or not network.asks_for_ovn
        users = self._view.members[NetworkInterface][network.key] if is_leaving else []
        if is_leaving and not any(map(is_in_use, users)):
            await self._remove(network)
            return
        if not network.deleting:
            network = await set_finalizer(self._kube, network, OVN_FINALIZER, held=True)
        await self._connect(network, touched)
        gone = await self._confirmed_losses(network.key)
        # Nothing waits from here to `apply`, so the plans are of one moment.
        touched |= self._touched.pop(network.key, set())
        if self._gone[network.key] != gone:
            raise Stale("more has been deleted")
        try:
            plans = self._plan(network, touched)
        except ValidationError as error:
            self._hold(network, touched, error)
            return
        if is_leaving:
            message = "it stays on OVN until no VM has a NIC on it"
            plans[network.uid] = Plan(
                plans[network.uid].rows, Outcome(NetworkReason.IN_USE, message)
            )
        planned = {uid: self._view.by_uid.get(uid) for uid in plans}
        deleted = {uid for uid, change in gone.items() if change.what == "deleted"}
        rows = {uid: plan.rows for uid, plan in plans.items()}
        await self._northbound.apply(DesiredRows(network.uid, rows, deleted))
        for uid in gone:
            del self._gone[network.key][uid]
        for uid, subject in planned.items():
            if subject and (outcome := plans[uid].outcome):
                self._report(subject, outcome)

    def _plan(self, network: Network, touched: set[str]) -> dict[str, Plan]:
        """By owner. It adds to `touched` whatever depends on it."""
        layout = self._planner.layout_of(network)
        members = self._planners.get(network.key)
        if not members or members.layout != layout:
            members = self._planners[network.key] = MemberPlanner(self._planner, network, layout)
            touched |= {each.uid for each in self._view.members_of(network.key)}
            touched |= self._northbound.owners_in(network.uid)
        if layout.uplinks and not self._northbound.owners_in(_SHARED):
            raise Stale("the switch outside is not made yet")
        plans = {network.uid: Plan(*self._planner.plan(network, layout))}
        # Ports first, so that each comes in the same transaction as its place in the policies.
        for uid in touched - plans.keys():
            member = self._member(uid)
            if member is None or isinstance(member, NetworkInterface):
                plans[uid] = members.plan(member) if member else Plan([])
                for labels in members.note(uid, member, plans[uid]):
                    touched.update(self._view.selecting(network.key, labels))
        for member in filter(None, map(self._member, touched - plans.keys())):
            plans[member.uid] = members.plan(member)
        return plans

    async def _connect(self, network: Network, touched: set[str]) -> None:
        try:
            await self._northbound.connect()
        except Transient as error:
            for subject in filter(None, [network, *map(self._member, touched)]):
                ready = conditions.find(subject.status.conditions, READY)
                is_new = not ready or ready.observed_generation != subject.metadata.generation
                if isinstance(subject, NetworkInterface):
                    is_new = is_in_use(subject) and not self._has_rows(network, subject)
                if is_new:
                    self._report(subject, Outcome(NetworkReason.DATABASE_AWAY, str(error)))
            raise

    async def _confirmed_losses(self, key: Key) -> dict[str, Change[Any]]:
        """Deleting a CRD deletes all its objects, and a slip like that must open no firewall."""
        gone = dict(self._gone[key])
        for kind in {type(change.subject) for change in gone.values()}:
            await self._require_kind(kind)
        return gone

    async def _require_kind(self, kind: type[Object]) -> None:
        if await is_kind_going(self._kube, kind):
            raise Lasting(f"the CRD of {kind.PLURAL} is gone or going, so their rows in OVN stay")

    def _hold(self, network: Network, touched: set[str], error: ValidationError) -> None:
        """What OVN has stays as it is."""
        self._planners.pop(network.key, None)
        self._report(network, Outcome(error.reason, str(error)))
        message = f"{network} takes no changes: {error}"
        policies = self._view.members[NetworkPolicy][network.key]  # they no longer follow labels
        for member in (*filter(None, map(self._member, touched)), *policies):
            self._report(member, Outcome(NetworkReason.NOT_SERVED, message))

    async def _remove(self, network: Network) -> None:
        if OVN_FINALIZER not in network.metadata.finalizers:
            return
        await self._connect(network, set())
        for kind in (Network, NetworkInterface):
            await self._require_kind(kind)
        owners = self._northbound.owners_in(network.uid)
        await self._northbound.apply(
            DesiredRows(network.uid, dict.fromkeys(owners, ()), deleted=owners)
        )
        await set_finalizer(self._kube, network, OVN_FINALIZER, held=False)

    async def _reconcile_shared(self, _: str) -> float:
        await self._northbound.connect()
        await self._northbound.apply(DesiredRows(_SHARED, {_SHARED: list(shared_rows())}))
        strangers = set(self._northbound.networks) - self._view.by_uid.keys() - {_SHARED}
        for uid in strangers - self._reported_strangers:
            log.warning("OVN has rows of a Network that the API does not, which stay", uid=uid)
        self._reported_strangers = strangers
        return _LOOK_AGAIN

    async def _write_outcome(self, uid: str) -> None:
        subject = self._view.by_uid.get(uid)
        reported = self._outcomes.get(uid)
        if subject and reported and subject.metadata.generation == reported[0]:
            await write_outcome(self._cluster, subject, reported[1])
        if self._outcomes.get(uid) is reported:
            self._outcomes.pop(uid, None)

    def _report(self, subject: Object, outcome: Outcome) -> None:
        self._outcomes[subject.uid] = subject.metadata.generation, outcome
        self._wake_status(subject.uid)

    def _member(self, uid: str) -> Member | None:
        found = self._view.by_uid.get(uid)
        return None if isinstance(found, Network) else found

    def _has_rows(self, network: Network, member: Member) -> bool:
        return member.uid in self._northbound.owners_in(network.uid)

    def _forget(self, key: Key) -> None:
        for by_network in (self._touched, self._gone, self._planners):
            by_network.pop(key, None)

    def _touch(self, key: Key, *uids: str) -> None:
        self._touched[key].update(uids)
        self._wake(key)

    def _note_gone(self, key: Key, change: Change[Any]) -> None:
        self._gone[key][change.subject.uid] = change

    def _address_changed(self, kind: type[Object], key: Key) -> None:
        self._view.address_changed(kind, key)
        if kind is Network:  # a refusal changes no layout, and yet its members must hear of it
            self._planners.pop(key, None)
        self._virtual_ips.wake(key)

    def _row_changed(self, network_uid: str, owner: str) -> None:
        if network_uid == _SHARED:  # each Network has a port on its switch
            self._wake_all()
        elif network := self._view.by_uid.get(network_uid):
            self._touch(network.key, owner)

    def _wake_all(self) -> None:
        self._wake_shared(_SHARED)
        for key in self._view.networks.objects:
            self._wake(key)

    def _start_over(self) -> None:
        self._planners.clear()
        self._wake_all()
