"""From a BackupTarget and its Secret to what the runtime needs to reach it."""

import datetime
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from iri.service import Refused
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.secrets import once_granted
from poollet.api.core import Secret
from poollet.api.meta import Key, timestamp
from poollet.api.snapshots import BackupTarget, MachineSnapshot, TargetStatus
from poollet.base.errors import Stale, Waiting
from poollet.base.retries import keep_trying
from poollet.kube.client import Kube
from poollet.kube.errors import Denied, NotFound, NotServed
from poollet.kube.writes import write_status

# Gives the ID of a target's repository, which it may initialize. Empty if there is none.
Opener = Callable[[extension.Target, bool], Awaitable[str]]
_CLAIM_LASTS = datetime.timedelta(minutes=15)  # far longer than the host gives restic


def target_message(target: BackupTarget, secret: Secret | None, namespace: str) -> extension.Target:
    """Raises `Refused` if that namespace can't use it. Without one, it is for the control plane."""
    if namespace and not target.allows(namespace):
        raise Refused(f"{target} does not list the namespace {namespace}")
    if not secret:
        raise Refused(f"the Secret of {target} does not exist")
    return extension.Target(
        repository=target.spec.repository,
        environment=secret.data,
        repository_id=target.repository_id,
    )


class Targets:
    """Finds targets. The first host to reach one records its repository's ID."""

    def __init__(self, kube: Kube, open_target: Opener, pool_name: str) -> None:
        self._kube = kube
        self._open = open_target
        self._pool_name = pool_name

    async def find(self, name: str, namespace: str, *, for_backup: bool) -> extension.Target:
        """Only a backup initializes one. It raises `Waiting` while another host does."""
        return await keep_trying(
            lambda: self._find(name, namespace, for_backup=for_backup), Stale, lambda _: 0.05
        )

    async def _find(self, name: str, namespace: str, *, for_backup: bool) -> extension.Target:
        target = await self._kube.get(BackupTarget, Key("", name))
        if not target:
            raise Refused(f"there is no BackupTarget {name}")
        message = target_message(target, await self._secret_of(target, namespace), namespace)
        if message.repository_id:
            return message
        message.repository_id = await self._open(message, False)
        if not message.repository_id and for_backup:
            await self._require_unused(target)
            target = await self._claim(target)
            try:
                message.repository_id = await self._open(message, True)
            except Refused:  # its restic has ended, so another host may try
                await self._write(target, replace(target.status, initializing=""))
                raise
        if message.repository_id:
            recorded = TargetStatus(
                repository=message.repository, repository_id=message.repository_id
            )
            await self._write(target, recorded)
        return message

    async def _secret_of(self, target: BackupTarget, namespace: str) -> Secret | None:
        if namespace and not target.allows(namespace):
            return None
        try:
            return await once_granted(lambda: self._kube.get(Secret, target.secret_key))
        except Denied as error:
            raise Refused(f"the Secret of {target} can't be read: {error}") from None

    async def _require_unused(self, target: BackupTarget) -> None:
        """One that was in use before IDs were recorded has lost its share, and is not new."""
        if target.status.repository:  # its address was changed, on purpose
            return
        snapshots, _ = await self._kube.list(MachineSnapshot)
        for each in snapshots:
            is_there = each.spec.backup and each.spec.backup.target_ref.name == target.name
            if is_there and each.is_backed_up and each.made_at > target.made_at:
                raise Refused(
                    f"{target} has had backups, and now has no repository: mount its share or, "
                    "to start anew, delete the BackupTarget and make it again"
                )

    async def _claim(self, target: BackupTarget) -> BackupTarget:
        """Of hosts that try at once, the API lets one write."""
        pool, _, since = target.status.initializing.partition("@")
        if pool not in ("", self._pool_name):
            age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(since)
            if age < _CLAIM_LASTS:
                raise Waiting(f"pool {pool} is initializing {target}")
        claim = f"{self._pool_name}@{timestamp(precision='microseconds')}"
        return await self._write(target, replace(target.status, initializing=claim))

    async def _write(self, target: BackupTarget, status: TargetStatus) -> BackupTarget:
        try:
            return await write_status(self._kube, target, status)
        except (Denied, NotFound, NotServed) as error:
            raise Refused(
                f"the repository of {target} can't be recorded ({error}): "
                "apply `poollet manifests crds` and `poollet manifests rbac`"
            ) from None
