"""Takes the calls about backups. A host that gets none loads nothing of restic."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from iri.service import as_refusal
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.tasks import to_its_end
from poollet.runtime.jobs import Jobs
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store

if TYPE_CHECKING:
    from poollet.runtime.backups.archive import Archive
    from poollet.runtime.backups.uploads import Uploads


class BackupCalls:
    """Opens targets, and keeps the reports of uploads."""

    def __init__(self, options: RuntimeOptions, store: Store, feed: Feed, jobs: Jobs) -> None:
        self._options = options
        self._store = store
        self._feed = feed
        self._jobs = jobs
        self._initializing = asyncio.Lock()
        self.reports: dict[str, extension.Upload] = {}  # by the snapshot's ID

    async def open_target(self, target: extension.Target, *, may_initialize: bool) -> str:
        from poollet.restic.repository import open_repository

        async with self._initializing if may_initialize else contextlib.nullcontext():
            folder = self._options.private_dir
            return await to_its_end(open_repository(folder, target, may_initialize=may_initialize))

    @contextlib.contextmanager
    def archive(self, target: extension.Target, namespace: str) -> Iterator["Archive"]:
        from poollet.restic.repository import Repository
        from poollet.runtime.backups.archive import Archive

        with as_refusal():
            yield Archive(Repository(self._options.private_dir, target), namespace)

    @functools.cached_property
    def uploads(self) -> "Uploads":
        from poollet.runtime.backups.uploads import Uploads

        return Uploads(self._options, self._store, self._feed, self._jobs, self.reports)
