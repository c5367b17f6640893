"""Keeps each upload going until it is done, or its snapshot has left this host."""

import asyncio
import secrets
import time
import weakref
from typing import NamedTuple

import prometheus_client as prometheus
import structlog

from iri.snapshots import SnapshotStage
from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.errors import Transient, Waiting, describe
from poollet.base.files import write_file
from poollet.base.retries import Backoff, keep_trying
from poollet.base.tasks import first_of, in_thread
from poollet.restic.repository import Listing, Repository
from poollet.runtime.backups.archive import Archive, Retention, finished
from poollet.runtime.backups.upload import Upload
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.jobs import Jobs
from poollet.runtime.model.validation import quoted, require
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.store import Store

log = structlog.get_logger()

DURATION = prometheus.Histogram(
    "poollet_backup_duration_seconds",
    "Attempts to copy a snapshot to a target.",
    ["result"],
    buckets=(5, 15, 60, 300, 1800, 7200),
)
_AT_ONCE = 2
_LOOK_EVERY = 1.0  # seconds


class _Request(NamedTuple):
    machine_id: str
    snapshot_id: str
    asked: extension.BackupJob


class Uploads:
    """Starts uploads, retries them, and applies each one's retention."""

    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        feed: Feed,
        jobs: Jobs,
        reports: dict[str, extension.Upload],
    ) -> None:
        self._jobs = jobs
        self._options = options
        self._store = store
        self._feed = feed
        self._requests: dict[str, _Request] = {}  # by the snapshot's ID
        self._reports = reports
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._turn_of_vm = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._naming = asyncio.Lock()
        self._to_prune: set[str] = set()  # repositories

    def start(self, machine_id: str, asked: extension.BackupJob) -> None:
        """A repeated request gives the next attempt its keys."""
        snapshot = self._store.get(machine_id).ready_snapshot(asked.snapshot_id)
        require("," not in asked.series, f"{quoted(asked.series)} can't name a series")
        require(asked.target.repository_id, "the target's repository is not recorded")
        request = _Request(machine_id, snapshot.id, asked)
        self._archive_for(request)
        present = {each for vm in self._store.records.values() for each in vm.snapshots}
        for gone in self._reports.keys() - present:
            del self._reports[gone]
        if snapshot.id in self._requests:
            self._requests[snapshot.id].asked.CopyFrom(asked)
        elif not self._reports.setdefault(snapshot.id, extension.Upload()).is_done:
            self._requests[snapshot.id] = request
            subject = secrets.token_hex()  # the last one of that snapshot may still clean up
            self._jobs.start("upload", subject, lambda _: self._see_through(request, snapshot.name))

    def prune_soon(self, archive: Archive) -> None:
        repository = archive.repository
        self._to_prune.add(repository.address)
        self._jobs.start("prune", repository.address, lambda _: self._prune(repository))

    async def _see_through(self, request: _Request, name: str) -> None:
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(snapshot=name)
        report = self._reports[request.snapshot_id]
        files = MachineFiles(self._options.state_dir, request.machine_id)
        namespace = self._store.get(request.machine_id).namespace
        listings: list[Listing] = []
        backoff = Backoff(first=2, longest=60, longest_if_lasting=300)

        def backoff_after(error: Exception) -> float:
            problem = files.hide_state_dir(describe(error))
            if problem != report.problem and not isinstance(error, Waiting):
                bug = None if isinstance(error, Transient | OSError) else error
                log.warning(problem, exc_info=bug)
                report.problem = problem
                self._feed.snapshot_changed(name)
            return backoff.backoff_after(error)

        async def attempt() -> None:
            listings.append(await self._attempt(request, report))

        try:
            await first_of(
                keep_trying(attempt, Exception, backoff_after), self._until_gone(request)
            )
        finally:
            del self._requests[request.snapshot_id]
        self._feed.snapshot_changed(name)
        self._jobs.wake(request.machine_id)  # its layers are no longer shared
        if listings or report.bytes_total:
            archive = Archive(
                Repository(self._options.private_dir, request.asked.target), namespace
            )
            await self._clean_up(archive, request, listings)

    async def _attempt(self, request: _Request, report: extension.Upload) -> Listing:
        """Gives the target's listing, once that has the backup."""
        async with self._turn_of(request.machine_id), self._turns:
            archive = self._archive_for(request)
            record = self._store.get(request.machine_id)
            snapshot = record.ready_snapshot(request.snapshot_id)
            started = time.monotonic()
            try:
                if not _has_backup(listing := await archive.parts(), snapshot.id):
                    uploader = await self._uploader()
                    upload = Upload(self._options, archive, record, snapshot, report, uploader)
                    await upload.run(request.asked.description, request.asked.series, listing)
                    if not _has_backup(listing := await archive.parts(), snapshot.id):
                        raise Transient(listing.gap or "the target does not list what was stored")
            except Waiting:
                raise
            except Exception:
                DURATION.labels("failed").observe(time.monotonic() - started)
                raise
        DURATION.labels("done").observe(time.monotonic() - started)
        log.info("the backup is done")
        report.is_done = True
        report.problem = ""
        return listing

    async def _clean_up(self, archive: Archive, request: _Request, listings: list[Listing]) -> None:
        """Only a backup that is done pushes older ones out. After a failure, a later one does."""
        keep = request.asked.keep if listings else 0
        retention = Retention(
            request.machine_id, await self._uploader(), request.asked.series, keep
        )
        try:
            async with self._turn_of(request.machine_id):
                listing = listings[0] if listings else await archive.parts()
                if await archive.forget_outdated(listing, retention):
                    self.prune_soon(archive)
        except Transient as error:
            message = f"its older backups stay for now: {describe(error)}"
            log.warning(message)
            if record := self._store.records.get(request.machine_id):
                self._feed.event(record, "BackupsKept", message, warning=True)

    async def _uploader(self) -> str:
        """This host's name in targets. Host names need not differ."""
        file = self._options.private_dir / "uploader"
        async with self._naming:
            if not await in_thread(file.exists):
                await in_thread(write_file, file, secrets.token_hex(8).encode())
            return await in_thread(file.read_text)

    def _turn_of(self, machine_id: str) -> asyncio.Lock:
        return self._turn_of_vm.setdefault(machine_id, asyncio.Lock())

    async def _prune(self, repository: Repository) -> None:
        try:
            while repository.address in self._to_prune:
                self._to_prune.remove(repository.address)
                await repository.prune()
        except Transient as error:
            log.warning("a target's space can't be given back", cause=describe(error))

    async def _until_gone(self, request: _Request) -> None:
        while record := self._store.records.get(request.machine_id):
            snapshot = record.snapshots.get(request.snapshot_id)
            if not snapshot or snapshot.stage is not SnapshotStage.READY:
                return
            await asyncio.sleep(_LOOK_EVERY)

    def _archive_for(self, request: _Request) -> Archive:
        namespace = self._store.get(request.machine_id).namespace
        return Archive(Repository(self._options.private_dir, request.asked.target), namespace)


def _has_backup(listing: Listing, snapshot_id: str) -> bool:
    return any(each.value("id") == snapshot_id for each in finished(listing.stored))
