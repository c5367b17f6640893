"""A namespace's backups in a target. A host asks the target, since only hosts have its keys."""

import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Self
from urllib.parse import quote

import msgspec

from iri.keys import READY
from poollet.api import conditions
from poollet.api.compute import UNKNOWN, Machine, MachinePool
from poollet.api.core import Lease, LeaseSpec
from poollet.api.meta import DNS_NAME, Key, Ref
from poollet.api.operations.restores import BackupRef
from poollet.api.rights import ASKS_TARGET
from poollet.api.snapshots import BACKUP_DELETED, BACKUPS_PATH, Backup, BackupList, MachineSnapshot
from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.client.data import restore
from poollet.client.data.copy_plan import AS_IT_WAS, CloneOptions, CopyPlanner
from poollet.client.data.snapshots import short_name
from poollet.client.guest.subresources import Subresource, read_all, subresource_in
from poollet.client.hosts.pools import find_pool
from poollet.client.session import Session
from poollet.kube.bundle import Bundle
from poollet.kube.client import named
from poollet.kube.errors import Denied
from poollet.kube.retries import despite_conflicts


class Backups:
    """Lists, finds, restores and deletes them."""

    def __init__(
        self, session: Session, subresource: Subresource, target: str, request: Lease
    ) -> None:
        self._session = session
        self._kube = session.kube
        self._request = request
        self._subresource = subresource
        self.target = target

    @classmethod
    async def of(cls, session: Session, target: str, namespace: str, pool_name: str) -> Self:
        """Without a pool's name, any that is Ready is asked."""
        if not DNS_NAME.fullmatch(target):
            raise Fatal(f"{target[:80]!r} can't name a BackupTarget")
        pool = await (find_pool(session, pool_name) if pool_name else _ready_pool(session))
        path = BACKUPS_PATH.format(namespace=quote(namespace, safe=""), target=target)
        metadata = named(
            Key(namespace, f"backups-{secrets.token_hex(5)}"),
            labels={ASKS_TARGET: "true"},
            annotations={ASKS_TARGET: target},
        )
        request = Lease(metadata=metadata, spec=LeaseSpec(holder_identity=pool.name))
        return cls(session, await subresource_in(session, pool, path), target, request)

    async def all(self) -> BackupList:
        return msgspec.json.decode(await self._ask(self._subresource), type=BackupList)

    async def find(self, machine: Key, name: str) -> Backup:
        """By its name or its ID. Without either, the Machine's newest."""
        listed = await self.all()
        backups = listed.backups
        own = [each for each in backups if each.machine == machine.name]
        wanted = short_name(name, machine.name)
        found = [each for each in own if wanted in (each.id, short_name(each.name, machine.name))]
        if listed.gap and not found:
            raise Fatal(f"{listed.gap}. Try again, or name a backup that it does list")
        if not own:
            hint = nearest(machine.name, (each.machine for each in backups))
            raise Fatal(f"target {self.target} has no backup of {machine}{hint}")
        if not name and len({each.vm for each in own}) > 1:
            raise Fatal(
                f"several Machines were named {machine.name}, so name a backup: "
                f"`poollet snapshot list {machine} --from {self.target}` shows the VM of each"
            )
        if not name:
            return own[-1]
        if len(found) > 1:
            ids = ", ".join(f"{each.id} ({each.taken_at})" for each in found)
            raise Fatal(f"several backups are named {name}, so give an ID: {ids}")
        if not found:
            hint = nearest(name, (short_name(each.name, machine.name) for each in own))
            raise Fatal(f"target {self.target} has no backup {name[:253]} of {machine}{hint}")
        return found[0]

    def ref_to(self, backup: Backup) -> BackupRef:
        return BackupRef(target_ref=Ref(name=self.target), id=backup.id)

    async def make_machine(
        self,
        backup: Backup,
        key: Key,
        pool: str,
        timeout: float | None,
        how: CloneOptions = AS_IT_WAS,
    ) -> Machine:
        """Under the name that it had, it is the Machine itself. Under another, it is a clone."""
        planner = CopyPlanner(self._session, await self.bundle_of(backup), key, how=how)
        return await restore.make_machine(
            self._session,
            key,
            self.ref_to(backup),
            lambda _: planner.plan(pool),
            timeout,
            keep_tpm=how.keeps_tpm,
        )

    async def bundle_of(self, backup: Backup) -> Bundle:
        return msgspec.json.decode(await self._ask(self.subresource_of(backup)), type=Bundle)

    async def delete(self, backup: Backup) -> None:
        await self._ask(self.subresource_of(backup), "DELETE")

        async def tell_its_snapshot() -> None:
            key = self._request.neighbour(backup.name)
            snapshot = await self._kube.get(MachineSnapshot, key)
            if snapshot and snapshot.id == backup.id:
                note = {BACKUP_DELETED: "true"}
                await self._kube.patch(snapshot, {"metadata": {"annotations": note}})

        with contextlib.suppress(Denied):
            await despite_conflicts(tell_its_snapshot)

    @contextlib.asynccontextmanager
    async def allowed(self) -> AsyncIterator[None]:
        """While the Lease is there, the controller lets that host read the target's Secret."""
        async with contextlib.AsyncExitStack() as stack:
            with contextlib.suppress(Denied):  # the host may have that right anyway
                stack.push_async_callback(self._kube.delete, await self._kube.create(self._request))
            yield

    def subresource_of(self, backup: Backup, part: str = "") -> Subresource:
        url = f"{self._subresource.url}/{quote(backup.id, safe='')}{part}"
        return self._subresource._replace(url=url)

    async def _ask(self, subresource: Subresource, method: str = "GET") -> bytes:
        async with self.allowed():
            return await read_all(subresource, method)


async def backups_for(session: Session, name: str, target: str, pool: str) -> Backups:
    """The host of that Machine is asked if it can be, since a folder may be only there."""
    key = session.key(name)
    machine = await session.kube.get(Machine, key)
    if machine and machine.status.state != UNKNOWN:
        pool = pool or machine.pool
    return await Backups.of(session, target, key.namespace, pool)


async def _ready_pool(session: Session) -> MachinePool:
    pools, _ = await session.kube.list(MachinePool)
    for pool in pools:
        if conditions.is_true(pool.status.conditions, READY):
            return pool
    raise Fatal("no MachinePool is Ready, and only a host can ask a target")
