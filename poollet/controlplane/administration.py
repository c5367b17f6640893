"""The state of the members, and the removal of one. Both work from any member's own host."""

import asyncio
import contextlib
from pathlib import Path

import msgspec

from poollet.base.errors import Fatal, Transient
from poollet.base.options import StateOptions
from poollet.controlplane.etcd import Etcd, connect_own_etcd
from poollet.controlplane.joining import within
from poollet.controlplane.membership import Membership
from poollet.controlplane.quorum import EtcdMember, quorum_of, removable, spare_votes
from poollet.credentials.connect import connect
from poollet.options import BackupOptions


class MemberStatus(msgspec.Struct, rename="camel"):
    """One row of `control-plane status`."""

    name: str
    address: str
    role: str  # leader, voter or standby
    problem: str = ""
    etcd_version: str = ""


class Status(msgspec.Struct, rename="camel"):
    """The control plane, as this host sees it."""

    members: list[MemberStatus]
    quorum: int
    spare_votes: int
    newest_backup: str


async def status_of(options: BackupOptions) -> Status:
    folder = own_folder(options)
    backup = str(backups[-1]) if (backups := options.list_backups()) else ""
    async with connect(options.state_dir / "kubeconfig") as kube, connect_own_etcd(folder) as etcd:
        own = Membership.load(folder)
        if not own:
            is_ready = await kube.transport.is_ready(kube.transport.server)
            alone = MemberStatus("this host", "", "leader", "" if is_ready else "down")
            return Status([alone], 1, 0 if is_ready else -1, backup)
        members = await _members(etcd, own)
        statuses = await etcd.statuses(members)

        async def describe(member: EtcdMember) -> MemberStatus:
            role = "voter" if member.votes else "standby"
            row = MemberStatus(member.name, member.address, role)
            if not (status := statuses.get(member)):
                return msgspec.structs.replace(row, problem="down")
            row.etcd_version = status.version
            if status.leader == member.id:
                row.role = "leader"
            if not status.leader:
                row.problem = "no quorum"
            elif member.votes and not await kube.transport.is_ready(own.server_at(member.address)):
                row.problem = "API not ready"
            return row

        rows = await asyncio.gather(*map(describe, members))
    healthy = [each for each, status in statuses.items() if status.leader]
    return Status(rows, quorum_of(members), spare_votes(members, healthy), backup)


async def remove_member(options: BackupOptions, name: str, *, only_check: bool = False) -> None:
    own = Membership.load(folder := own_folder(options))
    if not own:
        raise Fatal("the control plane has no other members")
    async with connect_own_etcd(folder) as etcd:
        members = await _members(etcd, own)
        healthy = await etcd.healthy(members)
        leaving = removable(name, members, healthy)
        voter = next(each.address for each in healthy if each.votes and each != leaving)

        async def remove() -> None:
            if any(each.id == leaving.id for each in await etcd.agreed_members(voter)):
                await etcd.remove(voter, leaving)

        if not only_check:
            await within(30, remove)


def own_folder(options: StateOptions) -> Path:
    """Raises for a user who may not enter it."""
    try:
        (options.control_plane_dir / "etcd-ca.pem").stat()
    except FileNotFoundError:
        raise Fatal("this host is no member of the control plane: run this on one") from None
    return options.control_plane_dir


async def _members(etcd: Etcd, own: Membership) -> list[EtcdMember]:
    addresses = own.address, *own.others
    if found := await etcd.with_quorum(addresses):
        return found[1]
    for address in addresses:
        with contextlib.suppress(Transient):
            return await etcd.members(address)
    raise Fatal("no member's etcd answers: is poollet running?")
