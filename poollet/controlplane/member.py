"""A member's own duties: it follows who the others are, votes when due, and leaves when removed."""

import asyncio
import contextlib
import datetime
import hashlib
import itertools
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace as with_changes

import msgspec
import structlog
import yaml
from msgspec.structs import replace

from poollet.api.compute import CONTROL_PLANE, POOL_USER_PREFIX, POOLS_GROUP, MachinePool
from poollet.api.core import ConfigMap
from poollet.api.meta import Key, metadata_of
from poollet.base.errors import Restart, Transient, describe
from poollet.base.files import move, write_file
from poollet.base.pki import Identity, key_pem
from poollet.base.retries import Repeats
from poollet.base.tasks import in_thread
from poollet.controlplane.etcd import Etcd, connect_own_etcd
from poollet.controlplane.membership import Membership, read_epoch
from poollet.controlplane.quorum import EtcdMember, needs_a_voter
from poollet.credentials.cluster_info import ClusterInfo
from poollet.credentials.connect import connect_with
from poollet.credentials.kubeconfig import certificate_user, cluster_entry, kubeconfig
from poollet.kube.client import Kube, named
from poollet.kube.errors import ApiError
from poollet.options import BackupOptions, joined_kubeconfig

log = structlog.get_logger()

_INSTALLED = Key("kube-system", "poollet-installed")
_EVERY = 2.0  # seconds
_ROUNDS_BETWEEN_CHECKS = 10  # of what costs the other members something


class Removed(Restart):
    """The control plane goes on without this member, at `servers`."""

    def __init__(self, why: str, servers: Sequence[str]) -> None:
        super().__init__(f"{why}, so this host goes on as an ordinary one")
        self.servers = servers


class Member:
    """`changed` is called after `membership.json` has changed."""

    def __init__(
        self,
        options: BackupOptions,
        known: Membership,
        kube: Kube,
        changed: Callable[[], Awaitable[None]],
    ) -> None:
        self.votes = asyncio.Event()
        self._folder = options.control_plane_dir
        self._known = known
        self._kube = kube
        self._changed = changed
        self._epoch = read_epoch(self._folder)
        self._published: list[EtcdMember] = []

    async def run(self) -> None:
        repeats = Repeats()
        async with connect_own_etcd(self._folder) as etcd:
            for count in itertools.count():
                try:
                    if count % _ROUNDS_BETWEEN_CHECKS == 0:
                        self._published = []
                        await self.require_latest_epoch()
                    await self._follow(etcd)
                    repeats.forget()
                except (Transient, OSError) as error:
                    if repeats.is_new(error) and self.votes.is_set():
                        log.warning("can't follow the control plane", cause=describe(error))
                    await self._require_membership(etcd)
                await asyncio.sleep(_EVERY if self._published else _EVERY / 4)

    async def require_latest_epoch(self) -> None:
        """Members that were down during a reset could form a second quorum among themselves."""

        async def epoch_at(server: str) -> int:
            only = with_changes(self._kube.transport.credentials, server=server, other_servers=())
            with contextlib.suppress(ApiError, TimeoutError):
                async with connect_with(only) as kube, asyncio.timeout(2):
                    return (await ClusterInfo.read(kube)).epoch or 0
            return 0

        servers = [self._known.server_at(each) for each in self._known.others]
        for server, epoch in zip(
            servers, await asyncio.gather(*map(epoch_at, servers)), strict=True
        ):
            if epoch > self._epoch:
                raise Removed(f"the control plane has begun anew at {server}", [server])

    async def _require_membership(self, etcd: Etcd) -> None:
        found = await etcd.with_quorum(self._known.others)
        if found and self._known.id and all(each.id != self._known.id for each in found[1]):
            servers = [self._known.server_at(each.address) for each in found[1]]
            raise Removed("it was removed from the control plane", servers)

    async def _follow(self, etcd: Etcd) -> None:
        address = self._known.address
        status = await etcd.status(address)
        members = await etcd.members(address)
        own = next((each for each in members if each.id == status.id), None)
        if not own:
            raise Transient("etcd does not list this member")
        if own.address != address:  # as a cluster of one has it
            await etcd.set_own_address(address, own)
            return
        others = {m.name: m.address for m in members if m.name and m != own}
        now = replace(self._known, id=own.id, addresses=others | {self._known.name: address})
        if now != self._known and status.leader and all(each.name for each in members):
            await in_thread(now.save, self._folder)
            self._known = now
            await self._changed()
        if own.votes:
            self.votes.set()
        if not status.leader:
            raise Transient("etcd has no leader")
        if not own.votes and needs_a_voter(members):
            leader = next(each for each in members if each.id == status.leader)
            await etcd.promote(leader.address, own)
            log.info("this member now votes")
        elif own.id == status.leader and members != self._published:
            await self._publish(members)
        self._published = members

    async def _publish(self, members: Sequence[EtcdMember]) -> None:
        """Also one that does not vote is listed, since a reset would make it the only server."""
        first = self._known.server_at(next(each.address for each in members if each.votes))
        authority = await in_thread((self._folder / "ca.crt").read_bytes)
        info = ClusterInfo(first, authority, self._known.servers, self._epoch)
        if info != await ClusterInfo.read(self._kube):
            await info.publish(self._kube)
        await label_voters(self._kube, {each.name for each in members if each.votes})


async def label_voters(kube: Kube, names: Collection[str]) -> None:
    """By the label, drains and drills know which hosts the control plane needs."""
    for pool in (await kube.list(metadata_of(MachinePool)))[0]:
        label = "true" if pool.name in names else None
        if pool.metadata.labels.get(CONTROL_PLANE) != label:
            await kube.patch(pool, {"metadata": {"labels": {CONTROL_PLANE: label}}})


def retire(options: BackupOptions, name: str, servers: Sequence[str]) -> None:
    """Gives the host its pool's certificate, and sets its part of the control plane aside."""
    folder = options.control_plane_dir
    authority = Identity.load(folder / "ca.pem")
    pool = authority.issue(POOL_USER_PREFIX + name, POOLS_GROUP)
    config = kubeconfig(
        cluster_entry(servers[0], authority.certificate_pem, servers),
        certificate_user(pool.certificate_pem, key_pem(pool.key)),
    )
    write_file(joined_kubeconfig(options), yaml.safe_dump(config).encode())
    write_file(options.removal_mark, b"")
    (options.state_dir / "kubeconfig").unlink(missing_ok=True)
    now = datetime.datetime.now(datetime.UTC)
    move(folder, folder.with_name(f"former-{folder.name}-{now:%Y%m%dT%H%M%S}"))


async def is_outdated(kube: Kube, manifests: object) -> bool:
    """Whether an upgraded member has replaced these. If not, they are noted as the newest.

    Older CRDs would have the API drop the newer fields.
    """
    digest = hashlib.sha256(msgspec.json.encode(manifests, order="sorted")).hexdigest()[:16]
    noted = await kube.get(ConfigMap, _INSTALLED)
    digests = noted.data.get("digests", "").split() if noted else []
    if digest not in digests:
        data = {"digests": " ".join([*digests[-9:], digest])}
        await kube.apply(ConfigMap(metadata=named(_INSTALLED), data=data), "poollet")
    return digest in digests[:-1]
