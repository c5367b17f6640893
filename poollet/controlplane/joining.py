"""Makes a host a member. The cluster's keys reach it encrypted, by a key that is in the token."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Self, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from poollet.api.core import Secret
from poollet.api.meta import Key
from poollet.base.addresses import address_towards
from poollet.base.errors import Fatal, Transient
from poollet.base.files import PRIVATE, draft_dir, make_dir, sync, write_file
from poollet.base.options import StateOptions
from poollet.base.pki import Identity
from poollet.base.retries import keep_trying
from poollet.base.tasks import in_thread
from poollet.controlplane.certificates import KEYS
from poollet.controlplane.etcd import connect_etcd, connect_own_etcd
from poollet.controlplane.etcd_versions import parse_version, require_fit_for_members, version_of
from poollet.controlplane.membership import Membership, read_epoch, write_epoch
from poollet.controlplane.opening import require_free_ports
from poollet.controlplane.programs import find_programs
from poollet.controlplane.quorum import needs_a_voter, require_room
from poollet.credentials.cluster_info import ClusterInfo
from poollet.credentials.connect import connect
from poollet.credentials.joining import connect_by_token
from poollet.kube.client import Kube, manifest, named
from poollet.kube.errors import Forbidden
from poollet.manifests.rbac import allow, granted

T = TypeVar("T")


class Offer(msgspec.Struct):
    """All that a new member needs."""

    keys: dict[str, bytes]
    inviter: Membership
    epoch: int
    options: Mapping[str, Any]

    @classmethod
    async def of_this_member(cls, state: StateOptions, options: Mapping[str, Any]) -> Self:
        """It waits until the daemon, which may be starting again, has opened the control plane."""
        folder = state.control_plane_dir

        async def opened() -> Membership:
            membership = Membership.load(folder)
            async with connect(state.state_dir / "kubeconfig") as kube:
                servers = (await ClusterInfo.read(kube)).servers
            if not (membership and membership.id and servers):
                raise Transient("the control plane has not opened to members: see poollet's log")
            return membership

        keys = {name: (folder / name).read_bytes() for name in KEYS}
        return cls(keys, await within(120, opened), read_epoch(folder), options)

    async def deposit(self, kube: Kube, token: Secret) -> str:
        """Only that token can read it, and it ends with the token. Gives the key."""
        token_id = token.data["token-id"].decode()
        place = _place_of(token_id)
        key = Fernet.generate_key()
        data = {"offer": Fernet(key).encrypt(msgspec.json.encode(self))}
        holder = {"kind": "User", "name": f"system:bootstrap:{token_id}"}
        may = allow("get delete", Secret, resourceNames=[place.name])
        objects = [
            manifest(Secret(metadata=named(place), data=data)),
            *granted(place.name, [may], [holder], place.namespace),
        ]
        owner = {"apiVersion": "v1", "kind": "Secret", "name": token.name, "uid": token.uid}
        for each in objects:
            each["metadata"]["ownerReferences"] = [owner]
        await kube.install(objects, "poollet")
        return key.decode()


async def join_control_plane(
    state: StateOptions,
    name: str,
    cluster: dict[str, Any],
    secret: tuple[str, str],
    prepare: Callable[[Offer], Awaitable[None]],
) -> None:
    """`secret` is the token and the offer's key. `prepare` runs before the members change."""
    token, key = secret
    async with connect_by_token(cluster, token) as kube:
        deposit = None
        with contextlib.suppress(Forbidden):
            deposit = await kube.get(Secret, _place_of(token.partition(".")[0]))
        if not deposit:
            raise Fatal("this line has been used: `poollet token create --control-plane` makes one")
        try:
            offer = msgspec.json.decode(Fernet(key).decrypt(deposit.data["offer"]), type=Offer)
        except (InvalidToken, ValueError):
            raise Fatal("the token's last part is mistyped") from None
        require_free_ports(offer.inviter.api_port)
        await prepare(offer)
        address = await in_thread(address_towards, cluster["server"])
        await _add_to_etcd(state, offer, name, address)
        with contextlib.suppress(Transient):  # it also ends with the token
            await kube.delete(deposit)


async def _add_to_etcd(state: StateOptions, offer: Offer, name: str, address: str) -> None:
    own = await version_of((await find_programs(print, upgrade=True))["etcd"])
    require_fit_for_members(own)
    async with connect_etcd(Identity.parse(offer.keys["etcd-ca.pem"])) as etcd:
        found = await etcd.with_quorum(offer.inviter.addresses.values())
        if not found:
            raise Fatal("no member's etcd answers with quorum: open the ports 2379 and 2380 there")
        voter, listed = found
        theirs = (await etcd.status(voter)).version
        if parse_version(theirs)[:2] != own[:2]:
            raise Fatal(
                f"the members run etcd {theirs}: put that minor version on this host's PATH"
            )
        members = [each for each in listed if each.name or each.address != address]
        require_room(name, address, members, await etcd.healthy(members))
        # etcd refuses changes for some seconds after the last. It takes one learner at a time.
        for left_over in set(listed) - set(members):
            await within(30, partial(etcd.remove, voter, left_over))
        for waiting in (each for each in members if not each.votes):
            await within(60, partial(etcd.promote, voter, waiting))
        number = await within(30, partial(etcd.add_learner, voter, address))
    addresses = {each.name: each.address for each in members} | {name: address}
    membership = Membership(name, offer.inviter.api_port, addresses, number)
    await in_thread(_store, state, offer, membership)


def _store(state: StateOptions, offer: Offer, membership: Membership) -> None:
    with draft_dir(make_dir(state.private_dir, PRIVATE)) as draft:
        for name in KEYS:
            write_file(draft / name, offer.keys[name])
        write_epoch(draft, offer.epoch)
        membership.save(draft)
        draft.rename(state.control_plane_dir)
    sync(state.private_dir)
    state.removal_mark.unlink(missing_ok=True)


async def until_caught_up(state: StateOptions) -> bool:
    """Gives whether this member votes."""
    folder = state.control_plane_dir
    own = Membership.load(folder)
    assert own

    async def settled() -> bool:
        members = await etcd.members(own.address)
        if not (await etcd.status(own.address)).leader or needs_a_voter(members):
            raise Transient("this member has not caught up: are the ports 2379 and 2380 open here?")
        votes = any(each.id == own.id and each.votes for each in members)
        async with connect(state.state_dir / "kubeconfig") as kube:
            server = own.server_at(own.address)
            if votes and not await kube.transport.is_ready(server):
                raise Transient("this member's API server has not started: see poollet's log")
            if server not in (await ClusterInfo.read(kube)).servers:
                raise Transient("the other members have not announced this one")
        return votes

    async with connect_own_etcd(folder) as etcd:
        return await within(300, settled)


async def within(seconds: float, attempt: Callable[[], Awaitable[T]]) -> T:
    """Tries for that long, and then raises the last failure."""
    end = time.monotonic() + seconds

    def backoff_after(error: Transient) -> float:
        if time.monotonic() > end:
            raise error
        return 0.5

    return await keep_trying(attempt, Transient, backoff_after)


def _place_of(token_id: str) -> Key:
    return Key("kube-system", f"poollet-member-{token_id}")
