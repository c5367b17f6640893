"""Copies the control plane's backups to the BackupTargets that ask for them."""

import datetime
import functools
from pathlib import Path

import structlog
from msgspec.structs import replace

from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.targets import Targets
from poollet.api.meta import Key
from poollet.api.snapshots import BackupTarget
from poollet.base.errors import Stale, Transient, describe
from poollet.base.tasks import in_thread
from poollet.base.work_queue import WorkQueue
from poollet.controlplane.backups import create_backup
from poollet.kube.client import Kube
from poollet.kube.informer import watching
from poollet.kube.writes import write_status
from poollet.options import BackupOptions

log = structlog.get_logger()

_TAG = "poollet-control-plane"
_FILE = "control-plane.tar"
_LOOK_EVERY = 10.0  # seconds; `poollet backup create` tells nobody
_AFTER_A_FAILURE = 300.0


class Offsite:
    """`cluster` and `member` tell its backups from those of others in the same target."""

    def __init__(self, kube: Kube, options: BackupOptions, cluster: str, member: str) -> None:
        self._kube = kube
        self._options = options
        self._tags = _TAG, f"cluster={cluster}", *([f"member={member}"] if member else [])
        self._targets = Targets(kube, functools.partial(_open, options), "control-plane")

    async def run(self) -> None:
        queue = WorkQueue("offsite", self._reconcile)
        async with watching(
            self._kube, BackupTarget, lambda change: queue.enqueue(change.subject.key)
        ) as self._cached:
            await queue.run()

    async def _reconcile(self, key: Key) -> float | None:
        target = self._cached.get(key)
        if not (target and target.spec.control_plane):
            return None
        local = await in_thread(self._options.list_backups)
        newest = local[-1] if local else await create_backup(self._options)
        now = datetime.datetime.now(datetime.UTC)
        if target.repository_id and target.status.has_control_plane_backup(newest.name, now):
            return _LOOK_EVERY
        try:
            await self._upload(target.name, newest)
        except Stale:
            raise
        except Transient as error:
            log.warning(f"the control plane's backup does not reach {target}: {describe(error)}")
            return _AFTER_A_FAILURE
        if target := await self._kube.get(BackupTarget, key):
            status = replace(target.status, control_plane_backup=newest.name)
            await write_status(self._kube, target, status)
        return _LOOK_EVERY

    async def _upload(self, target_name: str, file: Path) -> None:
        from poollet.restic.repository import Repository

        target = await self._targets.find(target_name, "", for_backup=True)
        repository = Repository(self._options.private_dir, target)
        arguments = f"--tag={','.join(self._tags)}", "--stdin", f"--stdin-filename={_FILE}"
        with await in_thread(file.open, "rb") as source:
            saved = await repository.save(*arguments, stdin=source.fileno())
        listing = await repository.listing(*self._tags)
        if not any(each.id.startswith(saved) for each in listing.stored):
            raise Transient("the target does not list it")
        by_age = sorted(listing.stored, key=lambda each: (each.id.startswith(saved), each.time))
        if not listing.gap and (outdated := by_age[: -self._options.backup_keep]):
            await repository.forget([each.id for each in outdated])
            await repository.prune()


async def _open(options: BackupOptions, target: extension.Target, may_initialize: bool) -> str:
    from poollet.restic.repository import open_repository

    return await open_repository(options.private_dir, target, may_initialize=may_initialize)
