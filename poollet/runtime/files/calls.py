"""Takes the calls that read a snapshot or a backup. A host that gets none loads none of it."""

import functools
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from iri.v1alpha1 import extension_pb2 as extension
from poollet.runtime.backups.calls import BackupCalls
from poollet.runtime.jobs import Jobs
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.store import Store

if TYPE_CHECKING:
    from poollet.runtime.files.sessions import FileSessions
    from poollet.runtime.files.sources import Sources


@dataclass
class ReadingCalls:
    """Gives a whole disk, or files from it."""

    options: RuntimeOptions
    store: Store
    backups: BackupCalls
    jobs: Jobs

    def export(self, ref: extension.Stored, volume: str, suffix: str) -> AsyncIterator[bytes]:
        from poollet.runtime.files.export import export

        return export(self._sources, self.options.outgoing_dir, ref, volume, suffix)

    @functools.cached_property
    def files(self) -> "FileSessions":
        from poollet.runtime.files.sessions import FileSessions

        return FileSessions(self.options, self._sources, self.jobs)

    @functools.cached_property
    def _sources(self) -> "Sources":
        from poollet.runtime.files.sources import Sources

        return Sources(self.options, self.store, self.backups)
